#include "base/dtype.h"
#include "support/test.h"

#include <math.h>

TEST(every_half_survives_a_round_trip) {
    for (uint32_t half = 0; half < 0x10000; half++)
        if ((half & 0x7fff) <= 0x7c00)
            assert_int_equal(f16_from_float(f16_to_float((uint16_t)half)), half);
    expect(f16_to_float(0x3c00) == 1 && f16_to_float(1) == 0x1p-24f);
    expect(f16_to_float(0xfbff) == -65504 && isnan(f16_to_float(f16_from_float(NAN))));
}

TEST(halves_round_to_nearest_and_ties_to_even) {
    for (uint16_t half = 0; half < 0x7bff; half++) {
        float middle = (f16_to_float(half) + f16_to_float(half + 1)) / 2;
        assert_int_equal(f16_from_float(middle), half + half % 2);
        assert_int_equal(f16_from_float(nextafterf(middle, 0)), half);
        assert_int_equal(f16_from_float(nextafterf(middle, 1e6f)), half + 1);
    }
    assert_int_equal(f16_from_float(65519.9f), 0x7bff);
    assert_int_equal(f16_from_float(65520), 0x7c00);
    assert_int_equal(bf16_from_float(1 + 0x1p-8f), 0x3f80);
    assert_int_equal(bf16_from_float(1 + 0x3p-8f), 0x3f82);
}
