/* One dispatch. The engine never returns NaN and can turn infinity into 0, so every copy in either
 * direction also measures what it copies. */
#include "engine/engine.h"

#include "kernels/kernels.h"

#include <math.h>

float flight_incoming_peak(const Flight *f) {
    float peak = 0;
    for (size_t i = 0; i < f->dispatch->lowered.input_count; i++) {
        const Value *value = f->dispatch->lowered.inputs[i].value;
        if (value->is_gradient)
            peak = fmaxf(peak, kernels()->peak(frame_data(f->frame, value), DTYPE_F32,
                                               shape_count(value->shape)));
    }
    return peak;
}

static bool copy(Flight *f, Pool *pool, const Piece *piece, bool sending) {
    Device *device = f->engine->device;
    const Program *program = f->dispatch->compiled->program;
    const Value *value = piece->value;
    size_t berth = f->dispatch->berths[(sending ? 0 : program->input_count) + piece->port];
    Surface *surface = berth_surface(&f->engine->berths[berth], f->frame_index);
    void *memory = device->ops->lock(device, surface, sending, &f->error);
    if (!memory)
        return false;
    float scale = value->is_gradient ? f->scale : 1;
    Storage host =
        value->kind == VALUE_PARAMETER ? parameter_rows(value, 0) : f->frame->storage[value->index];
    float peak = sending
                     ? piece_write(pool, piece, &program->inputs[piece->port], memory, host, scale)
                     : piece_read(pool, piece, &program->outputs[piece->port], memory, host.data,
                                  1 / scale, frame_adds_to(f->frame, value));
    float *record = value->is_gradient ? &f->gradient_peak : &f->value_peak;
    *record = fmaxf(*record, peak > F16_MAX ? INFINITY : peak);
    f->engine->host_bytes += piece_bytes(piece);
    return device->ops->unlock(device, surface, sending, &f->error);
}

bool flight_send(Flight *f, Pool *pool) {
    Dispatch *d = f->dispatch;
    for (size_t i = 0; i < d->lowered.input_count; i++) {
        const Piece *piece = &d->lowered.inputs[i];
        bool in_place =
            piece->value->kind == VALUE_PARAMETER && d->staged[piece->value->parameter->trainable];
        if (d->sends[i] && !in_place && !copy(f, pool, piece, true))
            return false;
    }
    d->staged[false] = d->staged[true] = true;
    return true;
}

void flight_evaluate(Flight *f) {
    Device *device = f->engine->device;
    DeviceCounts before = device->counts;
    f->evaluated = device->ops->evaluate(device, f->dispatch->requests[f->frame_index], &f->error);
    f->flops = device->counts.flops - before.flops;
    f->hidden_overflows = device->counts.hidden_overflows - before.hidden_overflows;
}

bool flight_receive(Flight *f, Pool *pool) {
    const Lowered *lowered = &f->dispatch->lowered;
    bool ok = f->evaluated;
    for (size_t i = 0; ok && i < lowered->output_count; i++)
        if (engine_receives(f->engine, &lowered->outputs[i]))
            ok = copy(f, pool, &lowered->outputs[i], false);
    return ok;
}
