// float32 functions for the CPU. They have no branches and no calls, so the loops around them vectorize.

#define af_from_float16 af_soft_from_float16
#define af_to_float16 af_soft_to_float16
#define af_to_bfloat16 af_soft_to_bfloat16

AF_INLINE float af_maximum_f32(float a, float b) { return (a > b) | (a != a) ? a : b; }
AF_INLINE float af_minimum_f32(float a, float b) { return (a < b) | (a != a) ? a : b; }
AF_INLINE void af_prefetch(const void* address) { __builtin_prefetch(address); }
AF_INLINE float af_quick_reciprocal_f32(float x) { return 1 / x; }
AF_INLINE float af_reciprocal_count_f32(float count) { return 1 / (count > 1 ? count : 1); }
AF_INLINE float af_rsqrt_f32(float x) { return 1 / sqrtf(x); }

// exp(x) = 2^n * exp(r) with |r| <= ln(2) / 2. The power is applied in two halves, which reaches the subnormals.
// Arguments whose result is 0 are computed as exp(0), because an underflow is slow on many processors.
AF_INLINE float af_exp_f32(float x) {
  const bool vanishes = x < -104;
  const float clamped = vanishes ? 0 : x > 89 ? 89 : x;
  const float shifted = fmaf(clamped, 1.44269504f, 0x1.8p23f), whole = shifted - 0x1.8p23f;
  const float r = fmaf(whole, -1.42860677e-6f, fmaf(whole, -0.693145752f, clamped));
  const float tail = fmaf(fmaf(fmaf(fmaf(r, 1.39336e-3f, 8.36915e-3f), r, 4.166646e-2f), r, 0.1666651f), r, 0.5f);
  const int32_t n = (int32_t)(af_bits_of_float(shifted) - 0x4b400000u), half = n >> 1;
  const float near_one = fmaf(fmaf(tail, r, 1), r, 1);
  const float result = near_one * af_float_from_bits((uint32_t)(half + 127) << 23) * af_float_from_bits((uint32_t)(n - half + 127) << 23);
  return vanishes ? 0 : result;
}

// log(x) = n * ln(2) + 2 * atanh((m - 1) / (m + 1)) with x = m * 2^n and m between sqrt(1/2) and sqrt(2).
AF_INLINE float af_log_f32(float x) {
  const bool is_subnormal = x < 0x1p-126f;
  const uint32_t bits = af_bits_of_float(is_subnormal ? x * 0x1p23f : x);
  const int32_t n = (int32_t)(bits - 0x3f3504f3u) >> 23;
  const float m = af_float_from_bits(bits - ((uint32_t)n << 23)), s = (m - 1) / (m + 1), q = s * s;
  const float series = fmaf(fmaf(fmaf(fmaf(q, 2.f / 9, 2.f / 7), q, 2.f / 5), q, 2.f / 3), q, 2) * s;
  const float result = fmaf((float)(is_subnormal ? n - 23 : n), 0.693147181f, series);
  return x == 0 ? -AF_INFINITY : x == AF_INFINITY ? x : x > 0 ? result : AF_NAN;
}

AF_INLINE float af_tanh_f32(float x) {
  const float size = fabsf(x), q = x * x;
  const float series = fmaf(fmaf(fmaf(fmaf(q, 62.f / 2835, -17.f / 315), q, 2.f / 15), q, -1.f / 3), q, 1) * size;
  return copysignf(size < 0.3f ? series : 1 - 2 / (af_exp_f32(2 * (size > 10 ? 10 : size)) + 1), x);
}

// The Taylor series near 0, and formula 7.1.26 of Abramowitz and Stegun beyond.
AF_INLINE float af_erf_f32(float x) {
  const float size = fabsf(x) > 5 ? 5 : fabsf(x), q = size * size, t = 1 / fmaf(0.3275911f, size, 1);
  const float series = fmaf(fmaf(fmaf(fmaf(fmaf(q, -1.f / 1320, 1.f / 216), q, -1.f / 42), q, 0.1f), q, -1.f / 3), q, 1);
  const float tail = fmaf(fmaf(fmaf(fmaf(t, 1.061405429f, -1.453152027f), t, 1.421413741f), t, -0.284496736f), t, 0.254829592f);
  return copysignf(size < 0.6f ? 1.12837917f * size * series : fmaf(-tail * t, af_exp_f32(-q), 1), x);
}
