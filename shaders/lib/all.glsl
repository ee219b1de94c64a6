// What every kernel starts with.
#ifdef VULKAN
#include "shaders/lib/vulkan.glsl"
#endif

#include "shaders/lib/math.glsl"
#include "shaders/lib/operands.glsl"
#include "shaders/lib/formats.glsl"
#include "shaders/lib/runs.glsl"
#include "shaders/lib/teams.glsl"
#include "shaders/lib/items.glsl"
