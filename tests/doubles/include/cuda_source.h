// From this folder it counts as a system header, which the rules for C++ do not apply to.
#include "kernels/gpu/cuda.cu"
