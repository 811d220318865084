// The host's version of autofuse/codegen/prelude/hardware.h. It is written apart from the prelude's own
// conversions, so that each checks the other.

AF_INLINE char* af_shared_memory() { return (char*)machine::shared_memory(); }
AF_INLINE void af_barrier(CALLER) { machine::block_barrier(line); }
AF_INLINE uint32_t af_shuffle_xor_word(uint32_t word, int mask, CALLER) { return __shfl_xor_sync(~0u, word, mask, 32, line); }
AF_INLINE void af_pin(uint32_t&) {}

struct __align__(16) AfVector { uint32_t word[4]; };
AF_INLINE void af_load_last(uint32_t* w, const void* address) {
  const AfVector vector = *(const AfVector*)address;
  for (int i = 0; i < 4; i++) w[i] = vector.word[i];
}
AF_INLINE void af_store_last(void* address, const uint32_t* w) {
  const AfVector vector = {{w[0], w[1], w[2], w[3]}};
  *(AfVector*)address = vector;
}

AF_INLINE void af_prefetch(const void* address) { machine::check_inside(address, __builtin_return_address(0)); }

AF_INLINE float af_flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
AF_INLINE float af_approx_exp2(float x) { return af_flushed(exp2f(af_flushed(x))); }
AF_INLINE float af_approx_reciprocal(float x) { return af_flushed(1 / af_flushed(x)); }
AF_INLINE float af_approx_sqrt(float x) { return sqrtf(x); }
AF_INLINE float af_approx_rsqrt(float x) { return rsqrtf(af_flushed(x)); }

// On the device, NaN wins and comes out positive, and -0 is less than +0.
AF_INLINE float af_device_nan() { return __uint_as_float(0x7fffffff); }
AF_INLINE float af_maximum_f32(float a, float b) { return a != a || b != b ? af_device_nan() : a > b || (a == b && !__builtin_signbit(a)) ? a : b; }
AF_INLINE float af_minimum_f32(float a, float b) { return a != a || b != b ? af_device_nan() : a < b || (a == b && __builtin_signbit(a)) ? a : b; }

AF_INLINE float af_from_float16(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
AF_INLINE uint16_t af_to_float16(float x) { return x != x ? 0x7fff : __builtin_bit_cast(uint16_t, (_Float16)x); }
AF_INLINE uint32_t af_host_bfloat16(float x) {
  const uint32_t high = __float_as_uint(x) >> 16, low = __float_as_uint(x) & 0xffff;
  return x != x ? 0x7fff : high + (low > 0x8000 || (low == 0x8000 && high % 2));
}
AF_INLINE uint32_t af_pair_float16(float low, float high) { return af_to_float16(low) | (uint32_t)af_to_float16(high) << 16; }
AF_INLINE uint32_t af_pair_bfloat16(float low, float high) { return af_host_bfloat16(low) | af_host_bfloat16(high) << 16; }

AF_INLINE void af_cluster_announce() { machine::cluster_arrive(false); }
AF_INLINE void af_cluster_wait(CALLER) { machine::cluster_wait(line); }
AF_INLINE void af_cluster_barrier(CALLER) { machine::cluster_arrive(true), machine::cluster_wait(line); }
AF_INLINE void af_open_mailbox(uint64_t* mailbox, CALLER) { *mailbox = 0, machine::open_mailbox(mailbox, line); }
AF_INLINE void af_send_word(uint32_t* place, int rank, uint64_t* mailbox, uint32_t word, CALLER) { machine::send_word(place, rank, mailbox, word, line); }
AF_INLINE void af_receive(uint64_t* mailbox, int bytes, uint32_t phase, CALLER) { machine::receive(mailbox, bytes, phase, line); }
