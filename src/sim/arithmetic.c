/* The engine's fp16. docs/engine-rules.md gives the probes that this reproduces. */
#include "sim/ops.h"

#include "kernels/kernels.h"

#include <math.h>

float round_half(float value, bool ties_away) {
    if (isnan(value))
        return 0;
    return f16_to_float(f16_from_float(
        ties_away && isfinite(value) ? float_from_bits(float_bits(value) | 1) : value));
}

void settle(Machine *m, float *values, size_t count) {
    uint16_t halves[2048];
    const Kernels *k = kernels();
    for (size_t part; count > 0; values += part, count -= part) {
        part = min_size(count, COUNT(halves));
        if (k->to_f16(halves, values, DTYPE_F32, part, 1) <= F16_MAX) {
            k->from_f16(values, halves, part, 1, false);
            continue;
        }
        for (size_t i = 0; i < part; i++)
            if (isinf(values[i] = round_half(values[i], false)))
                atomic_store_explicit(&m->met_infinity, true, memory_order_relaxed);
    }
}

void overflow_above(Machine *m, float *values, size_t count, float limit) {
    if (kernels()->peak(values, DTYPE_F32, count) <= limit)
        return;
    m->met_infinity = true;
    for (size_t i = 0; i < count; i++)
        if (fabsf(values[i]) > limit)
            values[i] = copysignf(INFINITY, values[i]);
}

/* Both addends lose what lies below the larger one's twelfth bit. */
static float add_narrowly(float a, float b) {
    float larger = fmaxf(fabsf(a), fabsf(b));
    if (a == 0 || b == 0)
        return a + b;
    float unit = float_from_bits(float_bits(larger) & 0x7f800000) * 0x1p-11f;
    return (float)((int)(a / unit) + (int)(b / unit)) * unit;
}

float engine_dot(Chip chip, const float *a, size_t a_step, const float *b, size_t b_step,
                 size_t count) {
    double total = 0;
    for (size_t first = 0; first < count; first += 4) {
        float group = 0;
        for (size_t i = first; i < min_size(first + 4, count); i++) {
            float x = a[i * a_step], y = b[i * b_step], product = x * y;
            if (isinf(product))
                return product;
            float least = fminf(fabsf(product), fminf(fabsf(x), fabsf(y)));
            if (!isnan(product) && (chip >= CHIP_M5 || least >= 0x1p-14f))
                group = add_narrowly(group, product);
            if (fabs(total + group) >= MAC_LIMIT)
                return copysignf(INFINITY, (float)(total + group));
        }
        total += group;
    }
    return round_half((float)total, chip >= CHIP_M5);
}

size_t broadcast_offset(const MilType *shape, const MilType *tensor, size_t index) {
    size_t offset = 0, stride = 1;
    for (size_t back = 0; back < tensor->rank; back++) {
        size_t extent = extent_from_end(shape, back), own = extent_from_end(tensor, back);
        offset += own > 1 ? index % extent * stride : 0;
        index /= extent;
        stride *= own;
    }
    return offset;
}
