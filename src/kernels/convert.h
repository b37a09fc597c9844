/* Conversions between element types, each on the calling thread.
 * A "peak" is the largest magnitude, and is infinity if any element is NaN. */
#pragma once

#include "base/dtype.h"

/* Between any two of F32, F16 and BF16, rounding to nearest even. */
void convert(void *to, DType to_type, const void *from, DType from_type, size_t count);

/* to = fp16(scale from), from F32, F16 or BF16. Returns the peak of scale from, unrounded. */
float to_f16(uint16_t *to, const void *from, DType from_type, size_t count, float scale);

/* to = scale from, or with `accumulate` to += scale from. Returns the peak of from, unscaled. */
float from_f16(float *to, const uint16_t *from, size_t count, float scale, bool accumulate);

float peak_f32(const float *values, size_t count);

/* Symmetric: to = round(from / scale), with scale = peak / 127 (1 for all zeros). Returns it. */
float to_i8(int8_t *to, const float *from, size_t count);
