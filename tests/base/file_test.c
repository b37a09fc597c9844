#include "base/file.h"
#include "support/test.h"

TEST(a_file_is_replaced_only_at_the_commit) {
    char *path = test_text_file("kept", "old");
    FileWriter writer;
    expect_ok(file_begin(&writer, path, &test_error));
    file_write(&writer, "new", 3);
    file_abandon(&writer);
    assert_string_equal(test_read(path, NULL), "old");
    expect(!path_exists(test_path("kept.partial")));
    expect_ok(file_replace(path, "new", 3, &test_error));
    assert_string_equal(test_read(path, NULL), "new");
}

TEST(errors_name_the_path_and_carry_no_control_characters) {
    MappedFile file;
    expect_error(file_map(&file, test_path("ab\033[2Jsent"), &test_error), "ab?[2Jsent: No such");
    expect_error(file_map(&file, test_path(""), &test_error), "it is a folder");
}

TEST(names_that_leave_their_folder_are_told_apart) {
    expect(path_stays_inside("a") && path_stays_inside("a/..b/c.."));
    static const char *const outside[] = {"", "/a", "..", "../a", "a/../../b", "a/.."};
    for (size_t i = 0; i < COUNT(outside); i++)
        expect(!path_stays_inside(outside[i]));
}
