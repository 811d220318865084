// Scalar operations that C and CUDA share. The target's own header defines AF_INLINE, the types and the bit casts.

#define AF_INFINITY af_float_from_bits(0x7f800000u)
#define AF_NAN af_float_from_bits(0x7fc00000u)

// NumPy's answers where C's are undefined: dividing by zero gives 0, and the least value over -1 wraps.
#define AF_SIGNED(t, T, U) \
  AF_INLINE T af_fmod_##t(T a, T b) { return b == 0 || b == -1 ? 0 : a % b; } \
  AF_INLINE T af_remainder_##t(T a, T b) { T r = af_fmod_##t(a, b); return r != 0 && (r ^ b) < 0 ? r + b : r; } \
  AF_INLINE T af_floor_divide_##t(T a, T b) { \
    return b == 0 ? 0 : b == -1 ? (T)(0 - (U)a) : a / b - (a % b != 0 && (a ^ b) < 0); \
  } \
  AF_INLINE T af_right_shift_##t(T a, T b) { return a >> ((U)b < 8 * sizeof(T) ? b : (T)(8 * sizeof(T) - 1)); }
#define AF_UNSIGNED(t, T) \
  AF_INLINE T af_fmod_##t(T a, T b) { return b == 0 ? 0 : a % b; } \
  AF_INLINE T af_remainder_##t(T a, T b) { return af_fmod_##t(a, b); } \
  AF_INLINE T af_floor_divide_##t(T a, T b) { return b == 0 ? 0 : a / b; } \
  AF_INLINE T af_right_shift_##t(T a, T b) { return b < 8 * sizeof(T) ? a >> b : 0; }
#define AF_INTEGER(t, T, U) \
  AF_INLINE T af_left_shift_##t(T a, T b) { return (U)b < 8 * sizeof(T) ? (T)((U)a << b) : 0; } \
  AF_INLINE T af_power_##t(T a, T b) { \
    if (!(b > 0 || b == 0) && a != 1 && a != (T)-1) return 0; \
    U result = 1, square = (U)a; \
    for (U bits = (U)b; bits; bits >>= 1, square *= square) result *= bits & 1 ? square : 1; \
    return (T)result; \
  }
AF_SIGNED(i32, int32_t, uint32_t) AF_INTEGER(i32, int32_t, uint32_t)
AF_SIGNED(i64, int64_t, uint64_t) AF_INTEGER(i64, int64_t, uint64_t)
AF_UNSIGNED(u32, uint32_t) AF_INTEGER(u32, uint32_t, uint32_t)
AF_UNSIGNED(u64, uint64_t) AF_INTEGER(u64, uint64_t, uint64_t)

// floor(a / b) is one too high just below a whole quotient, so divide what is left after the exact remainder.
#define AF_FLOATING(t, T, f) \
  AF_INLINE T af_fmod_##t(T a, T b) { return fmod##f(a, b); } \
  AF_INLINE T af_power_##t(T a, T b) { return pow##f(a, b); } \
  AF_INLINE bool af_signbit_##t(T a) { return copysign##f((T)1, a) < 0; } \
  AF_INLINE T af_remainder_##t(T a, T b) { \
    T r = fmod##f(a, b); \
    return r == 0 ? copysign##f((T)0, b) : (r < 0) != (b < 0) ? r + b : r; \
  } \
  AF_INLINE T af_floor_divide_##t(T a, T b) { \
    if (b == 0) return a / b; \
    T r = fmod##f(a, b), whole = (a - r) / b - (T)(r != 0 && (r < 0) != (b < 0)), below = floor##f(whole); \
    return whole == 0 ? copysign##f((T)0, a / b) : below + (T)(whole - below > (T)0.5); \
  }
AF_FLOATING(f32, float, f)
AF_FLOATING(f64, double, )

// a / b, correctly rounded if `reciprocal` is (Markstein's step). A zero, infinite or NaN estimate needs no correction.
#define AF_QUOTIENT(t, T, f) \
  AF_INLINE T af_refined_quotient_##t(T a, T b, T reciprocal) { \
    const T estimate = a * reciprocal, refined = fma##f(fma##f(-estimate, b, a), reciprocal, estimate); \
    return (refined < estimate) | (refined > estimate) ? refined : estimate; \
  }
AF_QUOTIENT(f32, float, f)
AF_QUOTIENT(f64, double, )
AF_INLINE float af_reciprocal_scale_f32(float x) { return fabsf(x) < 0x1p-100f ? 0x1p60f : fabsf(x) > 0x1p126f ? 0.25f : 1; }

AF_INLINE double af_where_f64(bool condition, double a, double b) { return condition ? a : b; }
AF_INLINE double af_maximum_f64(double a, double b) { return (a > b) | (a != a) ? a : b; }
AF_INLINE double af_minimum_f64(double a, double b) { return (a < b) | (a != a) ? a : b; }
AF_INLINE double af_fmax_f64(double a, double b) { return (a > b) | (b != b) ? a : b; }
AF_INLINE double af_fmin_f64(double a, double b) { return (a < b) | (b != b) ? a : b; }
AF_INLINE double af_exp_f64(double x) { return exp(x); }
AF_INLINE double af_log_f64(double x) { return log(x); }
AF_INLINE double af_sin_f64(double x) { return sin(x); }
AF_INLINE double af_cos_f64(double x) { return cos(x); }
AF_INLINE double af_tanh_f64(double x) { return tanh(x); }
AF_INLINE double af_erf_f64(double x) { return erf(x); }
AF_INLINE double af_rsqrt_f64(double x) { return 1 / sqrt(x); }
AF_INLINE double af_reciprocal_count_f64(double count) { return 1 / (count > 1 ? count : 1); }

// A gather's index, counted from the end if negative. One out of range reads element 0 instead, and is a fault
// unless it comes from a lane that is masked off.
AF_INLINE int64_t af_checked_index(int64_t index, int64_t extent, bool is_real, int32_t* fault) {
  const int64_t wrapped = index < 0 ? index + extent : index;
  const bool is_outside = (uint64_t)wrapped >= (uint64_t)extent;
  if (is_outside && is_real) *fault = 1;
  return is_outside ? 0 : wrapped;
}

// The high half of output number `counter` of SplitMix64.
AF_INLINE uint32_t af_random_bits(uint64_t seed, uint64_t counter) {
  uint64_t z = seed + (counter + 1) * 0x9E3779B97F4A7C15ull;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  return (uint32_t)((z ^ (z >> 27)) * 0x94D049BB133111EBull >> 32);
}

// Rounds to odd, so that rounding again to a narrower float gives what one rounding would.
AF_INLINE float af_narrow_double(double x) {
  float near = (float)x;
  uint32_t bits = af_bits_of_float(near);
  return near == x || x != x ? near : af_float_from_bits((bits - (fabs((double)near) > fabs(x))) | 1);
}

// A float with `digits` stored mantissa bits and exponent bias `bias`, rounded to nearest even, without its sign.
// Magnitudes whose code would pass `overflow` become that code.
AF_INLINE uint32_t af_encode(float x, int digits, int bias, uint32_t overflow, uint32_t nan) {
  const int dropped = 23 - digits;
  const uint32_t bits = af_bits_of_float(x) & 0x7fffffff, aligner = (uint32_t)(128 - bias + dropped) << 23;
  const uint32_t subnormal = af_bits_of_float(fabsf(x) + af_float_from_bits(aligner)) - aligner;
  const uint32_t rounded = bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1);
  const uint32_t normal = (rounded - ((uint32_t)(127 - bias) << 23)) >> dropped;
  const uint32_t code = bits < (uint32_t)(128 - bias) << 23 ? subnormal : normal < overflow ? normal : overflow;
  return bits > 0x7f800000 ? nan : code;
}
// The inverse. Codes from `special` up are infinite or NaN.
AF_INLINE float af_decode(uint32_t code, uint32_t sign, int digits, int bias, uint32_t special) {
  const uint32_t bits = code << (23 - digits), least_normal = (uint32_t)(128 - bias) << 23;
  const float subnormal = af_float_from_bits(bits + least_normal) - af_float_from_bits(least_normal);
  const uint32_t finite = code >> digits ? bits + ((uint32_t)(127 - bias) << 23) : af_bits_of_float(subnormal);
  return af_float_from_bits((code >= special ? bits | 0x7f800000 : finite) | sign << 31);
}
AF_INLINE uint32_t af_sign_of(float x) { return af_bits_of_float(x) >> 31; }
AF_INLINE uint8_t af_to_float8_e4m3fn(float x) { return af_encode(x, 3, 7, 0x7f, 0x7f) | af_sign_of(x) << 7; }
AF_INLINE uint8_t af_to_float8_e5m2(float x) { return af_encode(x, 2, 15, 0x7c, 0x7e) | af_sign_of(x) << 7; }
AF_INLINE float af_from_float8_e4m3fn(uint32_t x) { return af_decode(x & 0x7f, x >> 7, 3, 7, 0x7f); }
AF_INLINE float af_from_float8_e5m2(uint32_t x) { return af_decode(x & 0x7f, x >> 7, 2, 15, 0x7c); }
AF_INLINE float af_from_bfloat16(uint32_t x) { return af_float_from_bits(x << 16); }

// For processors without the instruction.
AF_INLINE float af_soft_from_float16(uint32_t x) { return af_decode(x & 0x7fff, x >> 15, 10, 15, 0x7c00); }
AF_INLINE uint16_t af_soft_to_float16(float x) { return af_encode(x, 10, 15, 0x7c00, 0x7e00) | af_sign_of(x) << 15; }
AF_INLINE uint16_t af_soft_to_bfloat16(float x) {
  const uint32_t bits = af_bits_of_float(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
