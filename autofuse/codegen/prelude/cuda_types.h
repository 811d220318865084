// What common.h needs from CUDA. No header is included, because each would add to every candidate's compile time.

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#else
#include <stdint.h>
#endif

typedef uint32_t af_wrapping32;
typedef uint64_t af_wrapping64;

#define AF_INLINE __device__ __forceinline__
AF_INLINE float af_float_from_bits(uint32_t bits) { return __uint_as_float(bits); }
AF_INLINE uint32_t af_bits_of_float(float x) { return __float_as_uint(x); }
