// What common.h needs from C.

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#define AF_INLINE static inline __attribute__((always_inline))
typedef union { float value; uint32_t bits; } AfFloatBits;
AF_INLINE float af_float_from_bits(uint32_t bits) { return (AfFloatBits){.bits = bits}.value; }
AF_INLINE uint32_t af_bits_of_float(float x) { return (AfFloatBits){.value = x}.bits; }
AF_INLINE double af_double_from_word(int64_t word) { return (union { int64_t word; double value; }){word}.value; }
