// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Usage: failing_load MODULE FIRST STEP
 *
 * Loads and unloads rust_ib with its FIRST allocation failing, then with one
 * STEP later, and so on, until a load gets through without reaching that one.
 * A load outlasts most failures, so the step is 1 until one has ended it.
 * Prints how many failures it caused, and how many loads they ended.
 */

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int file = argc == 4 ? open(argv[1], O_RDONLY) : -1;
	int countdown = open("/proc/thread-self/fail-nth", O_RDWR);
	int failures = 0, refusals = 0;
	struct stat status;
	char *image;

	if (file < 0 || countdown < 0 || fstat(file, &status))
		err(2, "usage: failing_load MODULE FIRST STEP");
	image = malloc(status.st_size);
	if (!image || read(file, image, status.st_size) != status.st_size)
		err(1, "%s", argv[1]);

	for (int nth = atoi(argv[2]);; nth += refusals ? atoi(argv[3]) : 1, failures++) {
		char left[16] = "";
		int error;

		dprintf(countdown, "%d", nth);
		error = syscall(SYS_init_module, image, status.st_size, "") ? errno : 0;
		if (pread(countdown, left, sizeof(left) - 1, 0) < 0 || write(countdown, "0", 1) < 0)
			err(1, "fail-nth");
		if (error && (error != ENOMEM || atoi(left)))
			errx(1, "allocation %d: loading failed with errno %d", nth, error);
		if (error)
			refusals++;
		else if (syscall(SYS_delete_module, "rust_ib", O_NONBLOCK))
			err(1, "unloading after allocation %d", nth);
		if (atoi(left))
			break;
	}
	printf("%d %d\n", failures, refusals);
	return 0;
}
