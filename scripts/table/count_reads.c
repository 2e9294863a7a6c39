/* Preloaded into a scan: counts the bytes that it reads from the evidence, in COUNTER_FILE.
   The kernel's own count would include imports and pipes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Files are identified by their sorted inodes, because resolving paths would slow the scan. */
static struct {
    uint64_t bytes, device, inode_count, inodes[];
} *counter;

__attribute__((constructor)) static void map_counter(void) {
    int file = open(getenv("COUNTER_FILE"), O_RDWR);
    counter = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static int compare_inodes(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static ssize_t count_read(int file, ssize_t bytes) {
    struct stat metadata;
    if (bytes > 0 && counter && !fstat(file, &metadata) && metadata.st_dev == counter->device) {
        uint64_t inode = metadata.st_ino;
        if (bsearch(&inode, counter->inodes, counter->inode_count, sizeof inode, compare_inodes))
            __atomic_add_fetch(&counter->bytes, bytes, __ATOMIC_RELAXED);
    }
    return bytes;
}

#define WRAP_READ(name, parameters, ...)                    \
    ssize_t name parameters {                               \
        static ssize_t(*real) parameters;                   \
        if (!real) real = dlsym(RTLD_NEXT, #name);          \
        return count_read(file, real(file, __VA_ARGS__));   \
    }

WRAP_READ(read, (int file, void *buffer, size_t size), buffer, size)
WRAP_READ(pread, (int file, void *buffer, size_t size, off_t offset), buffer, size, offset)
WRAP_READ(pread64, (int file, void *buffer, size_t size, off64_t offset), buffer, size, offset)
