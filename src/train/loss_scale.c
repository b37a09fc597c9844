/* A backward program is linear in its incoming gradient, so one peak tells exactly how much room
 * there is. The aim leaves a factor of 32 below the engine's ceiling of 32768, for the next batch
 * and for values inside a program, whose overflow could vanish before it reached an output. */
#include "train/loss_scale.h"

#include <math.h>

#define START 8.0f
#define AIM 1024.0f

Scaling loss_scale_start(double fixed) {
    Scaling scaling = {.normalize = fixed == 0};
    for (size_t part = 0; part < PART_COUNT; part++)
        scaling.scale[part] = scaling.normalize ? START : (float)fixed;
    return scaling;
}

/* It falls at once, and after the first update rises by one doubling at a time. */
void loss_scale_adapt(Scaling *scaling, const float peak[PART_COUNT], bool first) {
    for (size_t part = 0; scaling->normalize && part < PART_COUNT; part++) {
        if (peak[part] == 0)
            continue;
        int room = isinf(peak[part]) ? -6 : ilogbf(AIM / peak[part]);
        int most = first ? 5 : 1;
        float scale = ldexpf(scaling->scale[part], room < most ? room : most);
        scaling->scale[part] = fminf(fmaxf(scale, 0x1p-12f), AIM);
    }
}
