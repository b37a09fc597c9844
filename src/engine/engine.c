/* Gives each port a surface. With a port for each value, the surface that one program writes is
 * the one that a later program reads, and the host never sees it. */
#include "engine/engine.h"

#define NO_BERTH SIZE_MAX

static size_t new_berth(Engine *e, Berth berth) {
    for (size_t i = 0; !berth.resident && i < e->berth_count; i++) {
        Berth *old = &e->berths[i];
        if (!old->resident && old->busy_until < berth.first_step && old->bytes == berth.bytes &&
            old->host_writes == berth.host_writes && shape_equal(old->shape, berth.shape)) {
            old->busy_until = berth.busy_until;
            return i;
        }
    }
    e->berths[e->berth_count] = berth;
    return e->berth_count++;
}

static size_t packed_bytes(const Piece *pieces, size_t count) {
    return (pieces[count - 1].offset + pieces[count - 1].rows * pieces[count - 1].cols) *
           sizeof(uint16_t);
}

static void berth_packed(Engine *e, Dispatch *d, size_t step) {
    const Lowered *l = &d->lowered;
    for (size_t i = 0; i < l->input_count; i++)
        d->sends[i] = true;
    d->berths[0] = new_berth(e, (Berth){true, .bytes = packed_bytes(l->inputs, l->input_count)});
    d->berths[1] = new_berth(e, (Berth){.first_step = step,
                                        .busy_until = step,
                                        .bytes = packed_bytes(l->outputs, l->output_count)});
}

/* A gradient is sent afresh for each program, at that program's scale. */
static size_t berth_value(Engine *e, const Piece *piece, size_t step, bool host_writes,
                          size_t *berth_of) {
    const Value *value = piece->value;
    size_t last =
        value->is_gradient ? step : max_size(step, e->plan->slots[value->index].last_read);
    size_t berth = new_berth(e, (Berth){value->kind == VALUE_PARAMETER, value->shape, host_writes,
                                        step, last, .bytes = packed_bytes(piece, 1)});
    if (!value->is_gradient)
        berth_of[value->index] = berth;
    return berth;
}

static void berth_each(Engine *e, Dispatch *d, size_t step, size_t *berth_of) {
    const Lowered *l = &d->lowered;
    for (size_t i = 0; i < l->input_count; i++) {
        size_t known = berth_of[l->inputs[i].value->index];
        d->sends[i] = known == NO_BERTH;
        d->berths[i] = d->sends[i] ? berth_value(e, &l->inputs[i], step, true, berth_of) : known;
    }
    for (size_t i = 0; i < l->output_count; i++)
        d->berths[l->input_count + i] = berth_value(e, &l->outputs[i], step, false, berth_of);
}

bool engine_plan(Engine *e, const Plan *plan, Style style, size_t frame_count,
                 anneal_error *error) {
    *e = (Engine){plan, style, .frame_count = frame_count};
    size_t ports = 0;
    for (size_t s = 0; s < plan->step_count; s++)
        ports += plan->steps[s].read_count + plan->steps[s].write_count;
    e->dispatches = ARENA_NEW(&e->arena, Dispatch, plan->step_count);
    e->berths = ARENA_NEW(&e->arena, Berth, ports);
    size_t *berth_of = ARENA_NEW(&e->arena, size_t, plan->graph->value_count);
    if (!e->dispatches || !e->berths || !berth_of)
        return fail_memory(error, "planning");
    for (size_t i = 0; i < plan->graph->value_count; i++)
        berth_of[i] = NO_BERTH;
    for (size_t s = 0; s < plan->step_count; s++) {
        const PlanStep *step = &plan->steps[s];
        Dispatch *d = &e->dispatches[s];
        if (step->place != PLACE_ENGINE)
            continue;
        d->step = e->refused = step;
        d->sends = ARENA_NEW(&e->arena, bool, step->read_count);
        d->berths = ARENA_NEW(&e->arena, size_t, step->read_count + step->write_count);
        if (!d->sends || !d->berths)
            return fail_memory(error, "planning");
        if (!lower_step(&d->lowered, step, style, error))
            return false;
        d->identity = mil_identity(&d->lowered.mil);
        if (style.portable)
            berth_packed(e, d, s);
        else
            berth_each(e, d, s, berth_of);
    }
    return true;
}

static size_t copies_of(const Engine *e, const Berth *berth) {
    return berth->resident ? 1 : e->frame_count;
}

double engine_surface_bytes(const Engine *e) {
    double bytes = 0;
    for (size_t i = 0; i < e->berth_count; i++)
        bytes += (double)(copies_of(e, &e->berths[i]) * surface_allocation(e->berths[i].bytes));
    return bytes;
}

bool engine_receives(const Engine *e, const Piece *output) {
    return output->value->kind != VALUE_COMPUTED || e->plan->slots[output->value->index].on_host;
}

/* The loaded program has the last word on a port's size, and two that share one must agree. */
static bool open_berth(Engine *e, Berth *berth, const Port *port, anneal_error *error) {
    if (berth->plane_stride && !e->style.portable && berth->plane_stride != port->plane_stride)
        return fail_engine(error, "two programs lay out one tensor differently");
    berth->plane_stride = port->plane_stride;
    for (size_t i = 0; i < copies_of(e, berth); i++)
        if (!berth->surfaces[i] &&
            !(berth->surfaces[i] = e->device->ops->create_surface(e->device, berth->bytes, error)))
            return false;
    return true;
}

static const Port *port_at(const Program *program, size_t index) {
    return index < program->input_count ? &program->inputs[index]
                                        : &program->outputs[index - program->input_count];
}

static bool connect_dispatch(Engine *e, Dispatch *d, anneal_error *error) {
    e->refused = d->step;
    Program *program = d->compiled->program;
    size_t ports = program->input_count + program->output_count;
    Surface *surfaces[ports];
    for (size_t frame = 0; frame < e->frame_count && !d->requests[e->frame_count - 1]; frame++) {
        for (size_t i = 0; i < ports; i++) {
            Berth *berth = &e->berths[d->berths[i]];
            if (!open_berth(e, berth, port_at(program, i), error))
                return false;
            surfaces[i] = berth_surface(berth, frame);
        }
        d->requests[frame] = e->device->ops->bind(e->device, program, surfaces,
                                                  surfaces + program->input_count, error);
        if (!d->requests[frame])
            return false;
    }
    return true;
}

bool engine_connect(Engine *e, Device *device, anneal_error *error) {
    e->device = device;
    Dispatch *end = e->dispatches + e->plan->step_count;
    for (const Dispatch *d = e->dispatches; d < end; d++) {
        const Program *program = d->step ? d->compiled->program : NULL;
        for (size_t i = 0; program && i < program->input_count + program->output_count; i++)
            e->berths[d->berths[i]].bytes =
                max_size(e->berths[d->berths[i]].bytes, port_at(program, i)->size);
    }
    for (Dispatch *d = e->dispatches; d < end; d++)
        if (d->step && !connect_dispatch(e, d, error))
            return false;
    return true;
}

static void disconnect(Engine *e, Dispatch *d) {
    for (size_t frame = 0; frame < MAX_FRAMES; frame++) {
        if (d->requests[frame])
            e->device->ops->free_request(e->device, d->requests[frame]);
        d->requests[frame] = NULL;
    }
    d->compiled = NULL;
}

void engine_weights_changed(Engine *e) {
    for (Dispatch *d = e->dispatches; d < e->dispatches + e->plan->step_count; d++) {
        d->staged[true] = false;
        if (d->lowered.baked && e->style.bake)
            disconnect(e, d);
    }
}

void engine_free(Engine *e) {
    for (size_t s = 0; e->dispatches && s < e->plan->step_count; s++) {
        disconnect(e, &e->dispatches[s]);
        mil_free(&e->dispatches[s].lowered.mil);
    }
    for (size_t i = 0; i < e->berth_count; i++)
        for (size_t frame = 0; frame < MAX_FRAMES; frame++)
            if (e->berths[i].surfaces[frame])
                e->device->ops->free_surface(e->device, e->berths[i].surfaces[frame]);
    arena_free(&e->arena);
    *e = (Engine){0};
}
