/* A client that is built with the flags of pkg-config alone. It needs no Julia to inspect an image. */
#include <staticdata_shim.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    jlsd_image_info_t *info;
    if (argc != 2 || jlsd_inspect_file(argv[1], &info))
        return 1;
    printf("%s %s\n", jlsd_version(), info->roots[0]);
    jlsd_image_info_free(info);
    return 0;
}
