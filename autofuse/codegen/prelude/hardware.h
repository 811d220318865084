// Every operation that needs a GPU. Tests swap this file for a host version.

AF_INLINE char* af_shared_memory() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}
AF_INLINE void af_barrier() { __syncthreads(); }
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

AF_INLINE void af_prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

AF_INLINE float af_approx_sqrt(float x) { asm("sqrt.approx.f32 %0, %0;" : "+f"(x)); return x; }
// These flush subnormals; their callers keep clear of them.
AF_INLINE float af_approx_exp2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
AF_INLINE float af_approx_reciprocal(float x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
AF_INLINE float af_approx_rsqrt(float x) { asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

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

#if __CUDA_ARCH__ >= 900 || !defined(__CUDA_ARCH__)
// A block's shared memory may be written only once that block runs: all announce themselves, and a writer waits.
AF_INLINE void af_cluster_announce() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
AF_INLINE void af_cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
AF_INLINE void af_cluster_barrier() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// A mailbox counts the bytes that other blocks have sent. Unlike a cluster barrier, it needs no fence on global memory.
AF_INLINE uint32_t af_shared_address(const void* place) { return (uint32_t)__cvta_generic_to_shared(place); }
AF_INLINE uint32_t af_address_in(int rank, const void* place) {
  uint32_t address = af_shared_address(place);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
AF_INLINE void af_open_mailbox(uint64_t* mailbox) {
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(af_shared_address(mailbox)) : "memory");
}
AF_INLINE void af_send_word(uint32_t* place, int rank, uint64_t* mailbox, uint32_t word) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
               ::"r"(af_address_in(rank, place)), "r"(word), "r"(af_address_in(rank, mailbox)) : "memory");
}
// `phase` alternates between 0 and 1 from one use of the mailbox to the next.
AF_INLINE void af_receive(uint64_t* mailbox, int bytes, uint32_t phase) {
  const uint32_t address = af_shared_address(mailbox);
  if (threadIdx.x == 0) asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  for (uint32_t is_full = 0; !is_full;)
    asm volatile("{ .reg .pred full; mbarrier.try_wait.parity.shared.b64 full, [%1], %2; selp.u32 %0, 1, 0, full; }"
                 : "=r"(is_full) : "r"(address), "r"(phase) : "memory");
}
#endif
