wrapped = [
  'malloc', 'calloc', 'realloc', 'reallocarray', 'aligned_alloc', 'strdup', 'strndup', 'asprintf',
  'open_memstream', 'mmap64', 'memfd_create', 'eventfd', 'epoll_create1', 'pthread_create',
  'json_object_new_object', 'json_object_new_array', 'json_object_new_string',
  'json_object_new_uint64', 'json_object_new_boolean', 'json_object_array_add',
  'json_object_object_add', 'json_object_to_json_string_ext',
  'read', 'write', 'pread64', 'preadv64v2', 'pwrite64', 'fallocate64', 'ftruncate64', 'fdatasync',
  'fsync', 'syncfs', 'linkat', 'rename', 'renameat2', 'timerfd_create', 'fstatfs64',
  'io_uring_submit', 'io_uring_submit_and_get_events', 'io_uring_submit_and_wait',
  'io_uring_submit_and_wait_timeout']

executable('lamina-faulty', 'injector.c', objects: lamina.extract_all_objects(recursive: false),
           dependencies: lamina_needs, link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped))
