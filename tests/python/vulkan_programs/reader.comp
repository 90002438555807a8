// Reads a 1 x H x W x 3 tensor, and writes each pixel as 1 * red + 2 * green + 4 * blue.
#version 460
#extension GL_ARM_tensors : require

layout(local_size_x = 1) in;
layout(set = 0, binding = 0) uniform tensorARM<float, 4> image;
layout(set = 0, binding = 1) buffer Sums { float sums[]; };

void main() {
  const uint row = gl_GlobalInvocationID.y, column = gl_GlobalInvocationID.x;
  float sum = 0;
  for (uint channel = 0; channel < 3; ++channel) {
    float value;
    tensorReadARM(image, uint[](0, row, column, channel), value);
    sum += value * float(1 << channel);
  }
  sums[row * tensorSizeARM(image, 2) + column] = sum;
}
