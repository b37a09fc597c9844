#include "apple/objects.h"

#include <stdlib.h>
#include <string.h>

enum { UTF8_ENCODING = 0x08000100, INT64_NUMBER = 4 };

static Id borrowed(Id owned) {
    return owned ? apple.objc_autorelease(owned) : NULL;
}

static bool all_present(const Id *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!values[i])
            return false;
    return true;
}

Id make_string(const char *text) {
    return borrowed(apple.CFStringCreateWithCString(NULL, text, UTF8_ENCODING));
}

Id make_data(const void *bytes, size_t size) {
    return borrowed(apple.CFDataCreate(NULL, bytes, (long)size));
}

Id make_number(int64_t value) {
    return borrowed(apple.CFNumberCreate(NULL, INT64_NUMBER, &value));
}

Id make_array(const Id *values, size_t count) {
    return all_present(values, count) ? borrowed(apple.CFArrayCreate(NULL, values, (long)count,
                                                                     apple.kCFTypeArrayCallBacks))
                                      : NULL;
}

Id make_dictionary(const char *const keys[], const Id *values, size_t count) {
    Id *strings = calloc(count + 1, sizeof(Id)), dictionary = NULL;
    for (size_t i = 0; strings && i < count; i++)
        strings[i] = make_string(keys[i]);
    if (strings && all_present(strings, count) && all_present(values, count))
        dictionary = apple.CFDictionaryCreate(NULL, strings, values, (long)count,
                                              apple.kCFTypeDictionaryKeyCallBacks,
                                              apple.kCFTypeDictionaryValueCallBacks);
    free(strings);
    return borrowed(dictionary);
}

TypeEncoding method_encoding(void *method) {
    TypeEncoding encoding = {""};
    const char *from = method ? apple.method_getTypeEncoding(method) : NULL;
    for (size_t size = 0; from && *from && size + 1 < sizeof encoding.text; from++)
        if (*from < '0' || *from > '9')
            encoding.text[size++] = *from;
    return encoding;
}

TypeEncoding encoding_of(Id receiver, const char *selector) {
    return method_encoding(receiver
                               ? apple.class_getInstanceMethod(apple.object_getClass(receiver),
                                                               apple.sel_registerName(selector))
                               : NULL);
}

bool responds(Id receiver, const char *selector, const char *encoding) {
    return strcmp(encoding_of(receiver, selector).text, encoding) == 0;
}

Id object_property(Id receiver, const char *selector) {
    return responds(receiver, selector, "@@:") ? ASK(Id, receiver, selector) : NULL;
}

Id object_for_key(Id dictionary, const char *key) {
    Id name = responds(dictionary, "objectForKey:", "@@:@") ? make_string(key) : NULL;
    return name ? SEND(Id, (Id, Sel, Id), dictionary, "objectForKey:", name) : NULL;
}

Id object_at(Id array, size_t index) {
    bool inside = responds(array, "objectAtIndex:", "@@:Q") && responds(array, "count", "Q@:") &&
                  index < ASK(uint64_t, array, "count");
    return inside ? SEND(Id, (Id, Sel, uint64_t), array, "objectAtIndex:", index) : NULL;
}

int64_t number_value(Id number) {
    return responds(number, "longLongValue", "q@:") ? ASK(int64_t, number, "longLongValue") : 0;
}

const char *string_value(Id string) {
    bool is_string =
        responds(string, "UTF8String", "r*@:") || responds(string, "UTF8String", "*@:");
    return is_string ? ASK(const char *, string, "UTF8String") : NULL;
}
