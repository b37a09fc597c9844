#include "apple/system.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FRAMEWORK(name) "/System/Library/Frameworks/" name ".framework/" name
#define SYMBOL(name)                                                                               \
    { #name, offsetof(System, name) }

typedef struct Library {
    const char *path;
    struct {
        const char *name;
        size_t offset;
    } symbols[16];
} Library;

static const Library libraries[] = {
    {"/usr/lib/libSystem.B.dylib", {SYMBOL(sysctlbyname), SYMBOL(usleep)}},
    {"/usr/lib/libobjc.A.dylib",
     {SYMBOL(objc_getClass), SYMBOL(sel_registerName), SYMBOL(sel_getName), SYMBOL(objc_msgSend),
      SYMBOL(objc_retain), SYMBOL(objc_release), SYMBOL(objc_autoreleasePoolPush),
      SYMBOL(objc_autoreleasePoolPop), SYMBOL(objc_autorelease), SYMBOL(object_getClass),
      SYMBOL(class_getInstanceMethod), SYMBOL(class_copyMethodList), SYMBOL(method_getName),
      SYMBOL(method_getTypeEncoding)}},
    {FRAMEWORK("CoreFoundation"),
     {SYMBOL(CFStringCreateWithCString), SYMBOL(CFDataCreate), SYMBOL(CFNumberCreate),
      SYMBOL(CFArrayCreate), SYMBOL(CFDictionaryCreate), SYMBOL(CFRelease),
      SYMBOL(kCFTypeArrayCallBacks), SYMBOL(kCFTypeDictionaryKeyCallBacks),
      SYMBOL(kCFTypeDictionaryValueCallBacks)}},
    {FRAMEWORK("Foundation"), {SYMBOL(NSTemporaryDirectory)}},
    {FRAMEWORK("IOSurface"),
     {SYMBOL(IOSurfaceCreate), SYMBOL(IOSurfaceLock), SYMBOL(IOSurfaceUnlock),
      SYMBOL(IOSurfaceGetBaseAddress), SYMBOL(IOSurfaceGetAllocSize)}},
    {.path = "/System/Library/PrivateFrameworks/AppleNeuralEngine.framework/AppleNeuralEngine"},
};

System apple;
static anneal_error load_error;

const char *system_root(void) {
    const char *root = getenv("ANNEAL_SYSTEM_ROOT");
    return root && *root ? root : NULL;
}

/* System libraries live in the shared cache, so there is no file to look for first. */
static bool load_library(const Library *library, anneal_error *error) {
    char path[4200];
    snprintf(path, sizeof path, "%s%s", apple.is_stand_in ? system_root() : "", library->path);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return fail_engine(error, "cannot load %s: %s", library->path, dlerror());
    for (size_t i = 0; library->symbols[i].name; i++) {
        void *address = dlsym(handle, library->symbols[i].name);
        if (!address)
            return fail_engine(error, "%s has no %s", library->path, library->symbols[i].name);
        memcpy((char *)&apple + library->symbols[i].offset, &address, sizeof address);
    }
    return true;
}

static void load_all(void) {
    apple.is_stand_in = system_root() != NULL;
    for (size_t i = 0; i < COUNT(libraries) && load_library(&libraries[i], &load_error);)
        i++;
}

bool system_load(anneal_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_all);
    return load_error.code == ANNEAL_OK || fail_engine(error, "%s", load_error.message);
}

void system_text(const char *sysctl_name, char *text, size_t size) {
    size_t room = size - 1;
    memset(text, 0, size);
    if (!apple.sysctlbyname || apple.sysctlbyname(sysctl_name, text, &room, NULL, 0) != 0)
        snprintf(text, size, "unknown");
}
