#include "os/file_system.h"

#ifdef __linux__

#include <linux/fs.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

/* Their f_type. Not all are in every version of the kernel's headers. */
#define BTRFS UINT32_C(0x9123683e)
#define BCACHEFS UINT32_C(0xca451a4e)
#define TMPFS UINT32_C(0x01021994)
#define ZFS UINT32_C(0x2fc12fc1)

static uint32_t type_of(int descriptor)
{
    struct statfs system;
    return fstatfs(descriptor, &system) == 0 ? (uint32_t)system.f_type : 0;
}

bool sq_is_in_memory(int descriptor)
{
    return type_of(descriptor) == TMPFS;
}

bool sq_is_copy_on_write(int descriptor)
{
    uint32_t type = type_of(descriptor);
    return type == BTRFS || type == BCACHEFS || type == ZFS;
}

void sq_prefer_overwriting(int descriptor)
{
    int flags;
    if (type_of(descriptor) != BTRFS || ioctl(descriptor, FS_IOC_GETFLAGS, &flags) != 0)
        return;
    flags = (flags & ~(FS_COMPR_FL | FS_NOCOMP_FL)) | FS_NOCOW_FL; /* they exclude each other */
    (void)ioctl(descriptor, FS_IOC_SETFLAGS, &flags);
}

#else

bool sq_is_in_memory(int descriptor)
{
    (void)descriptor;
    return false;
}

/* APFS and ZFS are the usual ones elsewhere. */
bool sq_is_copy_on_write(int descriptor)
{
    (void)descriptor;
    return true;
}

void sq_prefer_overwriting(int descriptor)
{
    (void)descriptor;
}

#endif
