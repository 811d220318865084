// float32 functions for the CPU. They have no branches and no calls, so the loops around them vectorize.

#define af_from_float16 af_soft_from_float16
#define af_to_float16 af_soft_to_float16
#define af_to_bfloat16 af_soft_to_bfloat16
#define af_sin_f32 sinf
#define af_cos_f32 cosf

AF_INLINE void af_prefetch(const void* address) { __builtin_prefetch(address); }

// GCC 12 vectorizes conditional loads wrongly in several ways, so it must never make a guard into a mask.
AF_INLINE void af_stay_a_branch(void) { __asm__ volatile(""); }
// It also counts terms twice where it vectorizes a sum that goes through memory out of order. Lanes are ours to choose.
AF_INLINE void af_stay_in_order(void) { __asm__ volatile(""); }

// Given `?:`, a compiler copies the code that follows for each outcome, and then computes every copy in every lane.
AF_INLINE float af_where_f32(bool condition, float a, float b) {
  const uint32_t mask = -(uint32_t)condition;
  return af_float_from_bits((af_bits_of_float(a) & mask) | (af_bits_of_float(b) & ~mask));
}
// Where a is NaN, all the bits of the result are set.
AF_INLINE float af_or_nan(float a, float result) { return af_float_from_bits(af_bits_of_float(result) | -(uint32_t)(a != a)); }
AF_INLINE float af_maximum_f32(float a, float b) { return af_or_nan(a, a > b ? a : b); }
AF_INLINE float af_minimum_f32(float a, float b) { return af_or_nan(a, a < b ? a : b); }
AF_INLINE float af_fmax_f32(float a, float b) { return af_where_f32((a > b) | (b != b), a, b); }
AF_INLINE float af_fmin_f32(float a, float b) { return af_where_f32((a < b) | (b != b), a, b); }
AF_INLINE float af_quick_reciprocal_f32(float x) { return 1 / x; }
AF_INLINE float af_reciprocal_count_f32(float count) { return 1 / af_where_f32(count > 1, count, 1); }
AF_INLINE float af_rsqrt_f32(float x) { return 1 / sqrtf(x); }

// exp(x) = *power * (1 + result) for |x| < 80, where the power of two leaves an argument of at most ln(2) / 2.
AF_INLINE float af_reduced_expm1(float x, float* power) {
  const float shifted = fmaf(x, 1.44269504f, 0x1.8p23f + 127), whole = shifted - (0x1.8p23f + 127);
  const float r = fmaf(whole, -1.42860677e-6f, fmaf(whole, -0.693145752f, x));
  const float tail = fmaf(fmaf(fmaf(fmaf(r, 1.38825228e-3f, 8.36651405e-3f), r, 4.16671996e-2f), r, 0.166665437f), r, 0.5f);
  *power = af_float_from_bits(af_bits_of_float(shifted) << 23);
  return fmaf(r * r, tail, r);
}

// The square of exp(x / 2), which reaches the subnormals. Arguments whose result is 0 never underflow on the way,
// because that is slow on many processors.
AF_INLINE float af_exp_f32(float x) {
  float power;
  const float rest = af_reduced_expm1(af_where_f32(fabsf(x) > 104, 100, x) / 2, &power);
  const float root = af_where_f32(x < -104, 0, fmaf(rest, power, power));
  return root * root;
}

// log(x) = n * ln(2) + 2 * atanh((m - 1) / (m + 1)) with x = m * 2^n and m between sqrt(1/2) and sqrt(2).
AF_INLINE float af_log_f32(float x) {
  const bool is_subnormal = x < 0x1p-126f;
  const uint32_t bits = af_bits_of_float(af_where_f32(is_subnormal, x * 0x1p23f, x));
  const int32_t n = (int32_t)(bits - 0x3f3504f3u) >> 23;
  const float m = af_float_from_bits(bits - ((uint32_t)n << 23)), s = (m - 1) / (m + 1), q = s * s;
  const float series = fmaf(fmaf(fmaf(fmaf(q, 2.f / 9, 2.f / 7), q, 2.f / 5), q, 2.f / 3), q, 2) * s;
  const float result = fmaf((float)n - af_where_f32(is_subnormal, 23, 0), 0.693147181f, series);
  const float special = af_where_f32(x == 0, -AF_INFINITY, af_where_f32(x < 0, AF_NAN, x));
  return af_where_f32((x > 0) & (x < AF_INFINITY), result, special);
}

// tanh(x) = expm1(2x) / (expm1(2x) + 2), which stays accurate near 0.
AF_INLINE float af_tanh_f32(float x) {
  float power;
  const float rest = af_reduced_expm1(2 * af_where_f32(fabsf(x) > 10, 10, fabsf(x)), &power);
  const float excess = fmaf(rest, power, power - 1);
  return copysignf(excess / (excess + 2), x);
}

// The Taylor series near 0, and formula 7.1.26 of Abramowitz and Stegun beyond.
AF_INLINE float af_erf_f32(float x) {
  float power;
  const float size = af_where_f32(fabsf(x) > 5, 5, fabsf(x)), q = size * size, t = 1 / fmaf(0.3275911f, size, 1);
  const float series = fmaf(fmaf(fmaf(fmaf(fmaf(q, -1.f / 1320, 1.f / 216), q, -1.f / 42), q, 0.1f), q, -1.f / 3), q, 1);
  const float tail = fmaf(fmaf(fmaf(fmaf(t, 1.061405429f, -1.453152027f), t, 1.421413741f), t, -0.284496736f), t, 0.254829592f);
  const float rest = af_reduced_expm1(-q, &power), far = fmaf(-tail * t, fmaf(rest, power, power), 1);
  return copysignf(af_where_f32(size < 0.6f, 1.12837917f * size * series, far), x);
}
