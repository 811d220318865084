// CUDA operations that are built from those of hardware.h.

AF_INLINE uint16_t af_to_bfloat16(float x) { return af_pair_bfloat16(x, x); }
AF_INLINE float af_where_f32(bool condition, float a, float b) { return condition ? a : b; }
AF_INLINE float af_fmax_f32(float a, float b) { return fmaxf(a, b); }
AF_INLINE float af_fmin_f32(float a, float b) { return fminf(a, b); }
AF_INLINE float af_log_f32(float x) { return logf(x); }
AF_INLINE float af_tanh_f32(float x) { return tanhf(x); }
AF_INLINE float af_erf_f32(float x) { return erff(x); }
AF_INLINE float af_rsqrt_f32(float x) { return rsqrtf(x); }
AF_INLINE float af_quick_sqrt_f32(float x) { return af_approx_sqrt(x); }
AF_INLINE float af_quick_rsqrt_f32(float x) { return af_approx_rsqrt(x); }
AF_INLINE float af_quick_reciprocal_f32(float x) { return af_approx_reciprocal(x); }
AF_INLINE float af_reciprocal_count_f32(float count) { return af_approx_reciprocal(fmaxf(count, 1)); }

// The square of exp(x / 2), which reaches the subnormals. log2(e) / 2 comes in two parts.
AF_INLINE float af_exp_f32(float x) {
  const float root = af_approx_exp2(fmaf(x, 0.72134751081466675f, x * 9.6298150e-9f));
  return root * root;
}

// sinf and cosf come with the reduction of huge arguments, which is slow to compile, so a program has one copy of each.
template <int Quarters> __device__ __noinline__ float af_far_sine(float x) { return Quarters ? cosf(x) : sinf(x); }
// sin(x + Quarters * pi / 2). pi / 2 comes in three parts, and the polynomials serve up to pi / 4.
template <int Quarters> AF_INLINE float af_sine(float x) {
  if (fabsf(x) > 1e5f) return af_far_sine<Quarters>(x);
  const float shifted = fmaf(x, 0.636619772f, 0x1.8p23f + Quarters), whole = shifted - (0x1.8p23f + Quarters);
  const float r = fmaf(whole, -5.390303e-15f, fmaf(whole, -7.5497894e-08f, fmaf(whole, -1.5707963f, x))), q = r * r;
  const float odd = fmaf(fmaf(fmaf(q, -1.95074244e-4f, 8.33210349e-3f), q, -0.166666538f), fmaf(q, r, 0), r);
  const float even = fmaf(fmaf(fmaf(fmaf(q, 2.44241764e-5f, -1.38872385e-3f), q, 4.16666456e-2f), q, -0.5f), q, 1);
  const uint32_t quadrant = af_bits_of_float(shifted);
  return af_float_from_bits(af_bits_of_float(quadrant & 1 ? even : odd) ^ (quadrant & 2) << 30);
}
AF_INLINE float af_sin_f32(float x) { return af_sine<0>(x); }
AF_INLINE float af_cos_f32(float x) { return af_sine<1>(x); }

// Registers hold vectors as 32-bit words. Each of these moves `Bytes` bytes to or from an address aligned to that.
template <int Bytes> struct __align__(Bytes) AfWords { uint32_t word[Bytes / 4]; };
template <int Bytes> AF_INLINE void af_load(uint32_t* words, const void* address) {
  const AfWords<Bytes> vector = *(const AfWords<Bytes>*)address;
#pragma unroll
  for (int i = 0; i < Bytes / 4; i++) words[i] = vector.word[i];
}
template <int Bytes> AF_INLINE void af_store(void* address, const uint32_t* words) {
  AfWords<Bytes> vector;
#pragma unroll
  for (int i = 0; i < Bytes / 4; i++) vector.word[i] = words[i];
  *(AfWords<Bytes>*)address = vector;
}

// Copies `Words` words that start `bytes` into `from`, where that is less than `Reach` words. Registers cannot be
// indexed at run time, so each bit of the distance is a round of selects.
template <int Words, int Reach> AF_INLINE void af_realign(uint32_t* to, const uint32_t* from, int bytes) {
  uint32_t words[Words + Reach];
#pragma unroll
  for (int i = 0; i < Words + Reach; i++) words[i] = from[i];
#pragma unroll
  for (int step = Reach / 2; step; step /= 2) {
    const uint32_t moves = bytes & 4 * step ? ~0u : 0;  // `?:` between two elements would become an index
#pragma unroll
    for (int i = 0; i < Words + step; i++) words[i] = (words[i + step] & moves) | (words[i] & ~moves);
  }
#pragma unroll
  for (int i = 0; i < Words; i++) to[i] = ((uint64_t)words[i + 1] << 32 | words[i]) >> 8 * (bytes & 3);
}

template <class To, class From> AF_INLINE To af_bit_cast(From value) {
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}
template <class T> AF_INLINE T af_lane(const uint32_t* words, int lane) {
  if constexpr (sizeof(T) == 8) return af_bit_cast<T>(words[2 * lane] | (uint64_t)words[2 * lane + 1] << 32);
  else if constexpr (sizeof(T) == 4) return af_bit_cast<T>(words[lane]);
  else return (T)(words[lane / (4 / sizeof(T))] >> lane % (4 / sizeof(T)) * 8 * sizeof(T));
}
// The lane must still be zero.
template <class T> AF_INLINE void af_set_lane(uint32_t* words, int lane, T value) {
  if constexpr (sizeof(T) == 8) {
    words[2 * lane] = (uint32_t)af_bit_cast<uint64_t>(value);
    words[2 * lane + 1] = af_bit_cast<uint64_t>(value) >> 32;
  } else if constexpr (sizeof(T) == 4) {
    words[lane] = af_bit_cast<uint32_t>(value);
  } else {
    const uint32_t bits = (uint32_t)value & ((1u << 8 * sizeof(T)) - 1);
    words[lane / (4 / sizeof(T))] |= bits << lane % (4 / sizeof(T)) * 8 * sizeof(T);
  }
}
// The upper bfloat16 of a word widens in one instruction, as the lower one does.
AF_INLINE float af_lane_bfloat16(const uint32_t* words, int lane) {
  return af_float_from_bits(lane % 2 ? words[lane / 2] & 0xffff0000 : words[lane / 2] << 16);
}

template <class T> AF_INLINE T af_shuffle(T value, int flip) {
  uint32_t words[2] = {};
  af_set_lane(words, 0, value);
#pragma unroll
  for (int i = 0; i < (sizeof(T) == 8 ? 2 : 1); i++) words[i] = af_shuffle_xor_word(words[i], flip);
  return af_lane<T>(words, 0);
}

#if __CUDA_ARCH__ >= 900 || !defined(__CUDA_ARCH__)
// Writes a value of 4 or 8 bytes to the same place in the shared memory of block `rank` of the cluster.
template <class T> AF_INLINE void af_send(T* place, int rank, uint64_t* mailbox, T value) {
  uint32_t words[2] = {};
  af_set_lane(words, 0, value);
#pragma unroll
  for (int i = 0; i < sizeof(T) / 4; i++) af_send_word((uint32_t*)place + i, rank, mailbox, words[i]);
}
#endif
