// The part of CUDA C++ that NVRTC knows without a header, for the host compiler.
#pragma once

#include "machine.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx (machine::place.thread)
#define blockIdx (machine::place.block)
#define blockDim (machine::place.threads)
#define gridDim (machine::place.blocks)

#define memcpy __builtin_memcpy
#define CALLER int line = __builtin_LINE()

inline void __syncthreads(CALLER) { machine::block_barrier(line); }
inline void __syncwarp(unsigned mask = ~0u, CALLER) { machine::warp_barrier(mask, line); }

template <class T>
T __shfl_from(unsigned mask, T value, unsigned lane, int line) {
    union { machine::Word word; T value; } bits = {0};
    bits.value = value;
    bits.word = machine::shuffle(mask, bits.word, lane, line);
    return bits.value;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32, CALLER) {
    return __shfl_from(mask, value, (threadIdx.x % 32 & -width) | (lane & (width - 1)), line);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32, CALLER) {
    const unsigned own = threadIdx.x % 32, other = own ^ bits;
    return __shfl_from(mask, value, other > (own | (width - 1)) ? own : other, line);
}

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

#define UNARY(name) extern "C" float name##f(float); extern "C" double name(double);
#define BINARY(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
UNARY(sqrt) UNARY(cbrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(erf) UNARY(erfc) UNARY(lgamma)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(nearbyint) UNARY(round)
BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmod) BINARY(copysign) BINARY(nextafter) BINARY(fmin) BINARY(fmax)
#undef UNARY
#undef BINARY
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
inline float rsqrtf(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
