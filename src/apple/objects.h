/* Foundation objects and messages. Every object that these return is borrowed until the current
 * pool pops. Each gives nil or nothing for a nil argument, so callers check once, at the end. */
#pragma once

#include "apple/system.h"

/* SEND(bool, (Id, Sel, int), receiver, "name:", 1) */
#define SEND(Result, parameters, receiver, selector, ...)                                          \
    ((Result(*) parameters)apple.objc_msgSend)(receiver, apple.sel_registerName(selector),         \
                                               __VA_ARGS__)
#define ASK(Result, receiver, selector)                                                            \
    ((Result(*)(Id, Sel))apple.objc_msgSend)(receiver, apple.sel_registerName(selector))

Id make_string(const char *text);
Id make_data(const void *bytes, size_t size);
Id make_number(int64_t value);
Id make_array(const Id *values, size_t count);
Id make_dictionary(const char *const keys[], const Id *values, size_t count);

/* A method's type encoding without its offsets; empty if there is no such method. An unknown
 * selector raises an exception that C cannot catch, so look first. A class is a receiver too. */
typedef struct TypeEncoding {
    char text[96];
} TypeEncoding;

TypeEncoding method_encoding(void *method);
TypeEncoding encoding_of(Id receiver, const char *selector);
bool responds(Id receiver, const char *selector, const char *encoding);

/* Each gives nil, 0 or NULL where the receiver is of another kind. */
Id object_property(Id receiver, const char *selector);
Id object_for_key(Id dictionary, const char *key);
Id object_at(Id array, size_t index);
int64_t number_value(Id number);
const char *string_value(Id string);
