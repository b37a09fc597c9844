#include "generate/sampler.h"
#include "support/test.h"

static void expect_shares(Sampler sampler, const double wanted[4]) {
    enum { DRAWS = 40000 };
    float logits[] = {logf(0.2f), logf(0.4f), logf(0.1f), logf(0.3f), -200}, shares[5] = {0};
    sampler.candidates = test_bytes(COUNT(logits) * sizeof(Candidate));
    for (int i = 0; i < DRAWS; i++)
        shares[sample(&sampler, logits, COUNT(logits))] += 1.0f / (float)DRAWS;
    expect_close(shares, wanted, 4, (Tolerance){0.06, 0});
    expect(shares[4] == 0);
}

TEST(tokens_are_drawn_in_their_proportions) {
    expect_shares((Sampler){0, .top_p = 1}, (double[]){0, 1, 0, 0});
    expect_shares((Sampler){1, .top_p = 1}, (double[]){0.2, 0.4, 0.1, 0.3});
    expect_shares((Sampler){0.5, .top_p = 1}, (double[]){4 / 30.0, 16 / 30.0, 1 / 30.0, 9 / 30.0});
    expect_shares((Sampler){1, 1, .top_k = 99}, (double[]){0.2, 0.4, 0.1, 0.3});
    expect_shares((Sampler){1, 1, .top_k = 2}, (double[]){0, 4 / 7.0, 0, 3 / 7.0});
    expect_shares((Sampler){1, .top_p = 0.75}, (double[]){2 / 9.0, 4 / 9.0, 0, 3 / 9.0});
    expect_shares((Sampler){1, 0.75, .top_k = 3}, (double[]){0, 4 / 7.0, 0, 3 / 7.0});
}
