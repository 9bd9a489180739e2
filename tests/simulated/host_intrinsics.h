// What sm_vote.cu needs in order to run on the host. Blocks are dealt out to the SMs in turn.
#include <cmath>
#define __shared__
extern "C" { unsigned sm_count, faulty_sm = -1; }

inline unsigned sm_id() { return blockIdx.x % sm_count; }
inline float __uint_as_float(unsigned bits) { return *(float*)&bits; }
inline unsigned __float_as_uint(float value) { return *(unsigned*)&value; }
inline int __double2hiint(double value) { return ((int*)&value)[1]; }
inline int __double2loint(double value) { return ((int*)&value)[0]; }
inline double __hiloint2double(int high, int low) { int words[] = {low, high}; return *(double*)words; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
#define __fdividef(a, b) (a / b)
#define __log2f log2f
#define __expf expf
#define __sinf sinf
#define __cosf cosf
// On the faulty SM, one lane's FP32 unit gets the last bit wrong.
#define fmaf(a, b, c) __uint_as_float(__float_as_uint(fmaf(a, b, c)) ^ (sm_id() == faulty_sm && threadIdx.x == 9))
