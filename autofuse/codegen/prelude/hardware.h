// Every operation that needs a GPU. Tests swap this file for a host version.

AF_INLINE char* af_shared_memory() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}
AF_INLINE void af_assume(bool fact) { __builtin_assume(fact); }
AF_INLINE void af_barrier() { __syncthreads(); }
AF_INLINE uint32_t af_shuffle_word(uint32_t word, int lane) { return __shfl_sync(~0u, word, lane); }
AF_INLINE uint32_t af_shuffle_xor_word(uint32_t word, int mask) { return __shfl_xor_sync(~0u, word, mask); }

// Hides a word's history, so that the compiler keeps it packed rather than keeping its widened lanes alive.
AF_INLINE void af_pin(uint32_t& word) { asm volatile("" : "+r"(word)); }

// 16 bytes that will not be touched again, and so are the first to leave the caches.
AF_INLINE void af_load_last(uint32_t* w, const void* address) {
  asm("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(address));
}
AF_INLINE void af_store_last(void* address, const uint32_t* w) {
  asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
}

// Both flush subnormals; their callers keep clear of them.
AF_INLINE float af_approx_exp2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
AF_INLINE float af_approx_reciprocal(float x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

AF_INLINE float af_from_float16(uint16_t bits) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
AF_INLINE uint16_t af_to_float16(float x) { uint16_t bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }

#if __CUDA_ARCH__ >= 800
AF_INLINE float af_maximum_f32(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
AF_INLINE float af_minimum_f32(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
AF_INLINE uint32_t af_pair_float16(float low, float high) {
  uint32_t word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
AF_INLINE uint32_t af_pair_bfloat16(float low, float high) {
  uint32_t word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
#else
AF_INLINE float af_maximum_f32(float a, float b) { return a > b || a != a ? a : b; }
AF_INLINE float af_minimum_f32(float a, float b) { return a < b || a != a ? a : b; }
AF_INLINE uint32_t af_pair_float16(float low, float high) { return af_to_float16(low) | (uint32_t)af_to_float16(high) << 16; }
AF_INLINE uint32_t af_pair_bfloat16(float low, float high) { return af_soft_to_bfloat16(low) | (uint32_t)af_soft_to_bfloat16(high) << 16; }
#endif

#if __CUDA_ARCH__ >= 900
// A block's shared memory may be written only once that block runs: all announce themselves, and a writer waits.
AF_INLINE void af_cluster_announce() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
AF_INLINE void af_cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
AF_INLINE void af_cluster_barrier() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
// Writes to the same place in the shared memory of block `rank` of the cluster.
template <class T> AF_INLINE void af_send(T* place, int rank, T value) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(place) : "r"(rank));
  *place = value;
}
#endif
