/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Engines that share a parent's workers and memory. */
#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "block/blocking.h"
#include "memory_device.h"
#include "unit.h"

#define CHILDREN 4

static void count_warning(void *context, const char *message)
{
	++*(unsigned *)context;
}

static struct engine *create(struct engine_options options)
{
	struct error error;
	struct engine *engine = engine_create(&options, &error);

	assert_non_null(engine);
	return engine;
}

static void test_child_has_only_its_own_warnings_and_meters(void **state)
{
	unsigned warnings[2] = {0};
	struct engine *parent = create((struct engine_options){.threads = 2,
							       .memory_bytes = 8 * MIB,
							       .warn = count_warning,
							       .warn_context = warnings});
	struct engine *child = create((struct engine_options){.parent = parent,
							      .threads = 7,
							      .metered = true,
							      .warn = count_warning,
							      .warn_context = warnings + 1});
	struct error error;

	assert_ptr_equal(child->scheduler, parent->scheduler);
	assert_ptr_equal(child->export_budget, parent->export_budget);
	assert_ptr_equal(child->layer_budget, parent->layer_budget);
	assert_ptr_equal(engine_share_pool(child, 1, KIB, &error),
			 engine_share_pool(parent, 1, KIB, &error));
	assert_int_equal(child->options.threads, 2);
	assert_int_equal(child->options.memory_bytes, 8 * MIB);
	assert_true(child->meters && !parent->meters);
	engine_warn(child, "only the child's hook hears this");
	assert_true(warnings[0] == 0 && warnings[1] == 1);
	engine_destroy(child);
	engine_destroy(parent);
}

/* Returns NULL if it read what the device holds. */
static void *use_and_destroy(void *engine)
{
	struct memory_device *memory = memory_device_open(engine, MIB, MIB, 512);
	unsigned char data[512];
	struct error error;
	bool is_right = device_read(memory->adapted, 0, data, sizeof(data), &error) == 0 &&
			!memcmp(data, memory->bytes, sizeof(data));

	device_close(memory->adapted, &error);
	engine_destroy(engine);
	return is_right ? NULL : &errno;
}

static void test_children_outlive_their_parent_on_other_threads(void **state)
{
	struct engine *parent = create((struct engine_options){.threads = 2, .metered = true});
	struct engine *children[CHILDREN];
	pthread_t threads[CHILDREN];

	for (unsigned i = 0; i < CHILDREN; i++)
		children[i] = create((struct engine_options){.parent = i ? children[i - 1] : parent,
							     .metered = i % 2});
	engine_destroy(parent);
	for (unsigned i = 0; i < CHILDREN; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, use_and_destroy, children[i]),
				 0);
	for (unsigned i = 0; i < CHILDREN; i++) {
		void *failure;

		pthread_join(threads[i], &failure);
		assert_null(failure);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_child_has_only_its_own_warnings_and_meters),
		cmocka_unit_test(test_children_outlive_their_parent_on_other_threads),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
