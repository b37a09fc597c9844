#include "common.h"

#include <string.h>

typedef struct Tally {
    const char *section;
    char device[16];
    size_t failed;
} Tally;

static const char *heading_of(const char *section) {
    static const char *const headings[][2] = {
        {"system", "System"},
        {"signature", "Signatures of the private API"},
        {"op", "Ops, against the host"},
        {"program", "Programs, against the host"},
        {"rule", "Disputed rules"},
        {"probe", "Arithmetic, beside published probes (chips are known to differ)"},
        {"method", "Methods of the private classes"}};
    for (size_t i = 0; i < COUNT(headings); i++)
        if (strcmp(headings[i][0], section) == 0)
            return headings[i][1];
    return section;
}

static void show(const anneal_finding *finding, void *context) {
    Tally *tally = context;
    tally->failed += strcmp(finding->verdict, "failed") == 0;
    if (strcmp(finding->name, "device") == 0)
        snprintf(tally->device, sizeof tally->device, "%.15s",
                 tally->failed ? "none" : finding->detail);
    if (json_output) {
        json_t *record = record_new(finding->section);
        record_text(record, "name", finding->name);
        record_text(record, "verdict", *finding->verdict ? finding->verdict : NULL);
        record_text(record, "detail", finding->detail);
        record_print(record);
        return;
    }
    const char *heading = heading_of(finding->section);
    if (heading != tally->section)
        printf("%s%s\n", tally->section ? "\n" : "", heading);
    tally->section = heading;
    printf("  %-38s %-13s %s\n", finding->name, finding->verdict, finding->detail);
    fflush(stdout);
}

static int doctor(char **operands) {
    (void)operands;
    anneal_error error;
    Tally tally = {0};
    if (!anneal_diagnose(&common.device, show, &tally, &error))
        return failure_status(&error);
    if (json_output) {
        json_t *record = record_new("doctor");
        record_text(record, "device", tally.device);
        record_count(record, "failed", tally.failed);
        record_print(record);
    } else {
        printf("\n%zu checks failed on the device %s.%s\n", tally.failed, tally.device,
               strcmp(tally.device, "ane") == 0 ? "" : " None of this ran on a Neural Engine.");
    }
    if (tally.failed)
        print_notice("Training steps down past what fails, and --device cpu always works. Please "
                     "report the output of `anneal doctor --json`.");
    return tally.failed ? STATUS_FAILED : STATUS_DONE;
}

const Command doctor_command = {
    "doctor",
    "Check this machine's Neural Engine, op by op and program by program",
    .description = "The report holds nothing personal. Each program that the system refuses costs "
                   "a pause of 15 s.\nIt also clears the stored verdicts of the self-test, so that "
                   "the next run tries everything again.",
    .example = "anneal doctor --json > doctor.jsonl",
    .groups = {device_flags},
    .run = doctor,
};
