/* Evaluation. */
#include "train/trainer.h"

#include <math.h>

bool score_corpus(Pass *pass, const PassOptions *shape, const Model *model, const Corpus *corpus,
                  const anneal_listener *listener, anneal_score *score, anneal_error *error) {
    Sequences s = shape->sequences;
    Dataset dataset;
    bool ok =
        dataset_cut(&dataset, corpus, (Cut){s.length, model->config.vocabulary, false, s.packed},
                    score ? NULL : listener, error);
    Batch batch = batch_create(s.batch * s.length);
    ok = ok && (batch.ids || fail_memory(error, "for a batch"));
    double sum = 0;
    uint64_t targets = 0;
    for (size_t first = 0; ok && score && first < dataset.count; first += s.batch) {
        for (size_t slot = 0; slot < s.batch; slot++)
            dataset_read(&dataset, first + slot, &batch, slot);
        StepResult result = {0};
        ok = pass_evaluate(pass, &batch, &result, error) &&
             (isfinite(result.loss_sum) ||
              fail(error, "the loss on %s is not finite", corpus->path));
        sum += result.loss_sum;
        targets += result.targets;
        tell_progress(listener, "evaluating", min_size(first + s.batch, dataset.count),
                      dataset.count);
    }
    free(batch.ids);
    dataset_free(&dataset);
    if (ok && score)
        *score = (anneal_score){sum / (double)targets, targets};
    return ok;
}
