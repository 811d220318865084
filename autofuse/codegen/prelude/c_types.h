// What common.h needs from C.

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

// Signed, under -fwrapv: GCC 12 vectorizes some sums wrongly if they pass through an unsigned type.
typedef int32_t af_wrapping32;
typedef int64_t af_wrapping64;

#define AF_INLINE static inline __attribute__((always_inline))
typedef union { float value; uint32_t bits; } AfFloatBits;
AF_INLINE float af_float_from_bits(uint32_t bits) { return (AfFloatBits){.bits = bits}.value; }
AF_INLINE uint32_t af_bits_of_float(float x) { return (AfFloatBits){.value = x}.bits; }
AF_INLINE double af_double_from_word(int64_t word) { return (union { int64_t word; double value; }){word}.value; }
