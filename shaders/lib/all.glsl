// What every kernel starts with.
#ifdef VULKAN
#include "shaders/lib/vulkan.glsl"
#endif

#include "shaders/lib/math.glsl"
#include "shaders/lib/operands.glsl"
#include "shaders/lib/formats.glsl"
#include "shaders/lib/spans.glsl"
#include "shaders/lib/thread_groups.glsl"
#include "shaders/lib/items.glsl"
