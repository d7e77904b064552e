# Linked as a user's program would be, so it can reach only what the libraries export.
test('library',
     executable('test-library', 'test_library.c', link_with: [library_shared, work_shared],
                include_directories: include_directories('../../../include'),
                dependencies: [cmocka_dep, libgcrypt_dep, dependency('threads')]),
     args: lamina, suite: 'library')
test('library-jobs',
     executable('test-library-jobs', 'test_jobs.c', link_with: library_shared,
                include_directories: include_directories('../../../include'),
                dependencies: cmocka_dep),
     suite: 'library')
