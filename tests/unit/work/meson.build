test_tasks = executable('test-tasks', 'test_tasks.c', dependencies: [work_dep, cmocka_dep])
test('tasks', test_tasks, suite: 'work')
test('tasks on epoll', test_tasks, suite: 'work', env: ['LAMINA_LOOP=epoll'])
test('topology', executable('test-topology', 'test_topology.c',
                            dependencies: [work_dep, cmocka_dep]), suite: 'work')
test('queues', executable('test-queues', 'test_queues.c', include_directories: includes,
                          link_with: work_shared, dependencies: cmocka_dep), suite: 'work')

python = find_program('python3')

foreach example : ['sum', 'zone', 'delay', 'pool']
  source = custom_target(input: work_manual, output: 'example_' + example + '.c',
    command: [python, files('example.py'), '@INPUT@', example + '.c', '@OUTPUT@'])
  program = executable('example-' + example, source, link_with: work_shared,
                       include_directories: include_directories('../../../include'))
  test('manual ' + example, program, suite: 'work')
endforeach

# The simulator has one thread, so it has nothing to show ThreadSanitizer.
if get_option('b_sanitize').contains('thread')
  subdir_done()
endif

foreach name : ['reports', 'placement', 'cache_model']
  test(name, executable('test-' + name, 'test_' + name + '.c',
                        dependencies: [work_sim_dep, cmocka_dep]), suite: 'work')
endforeach

sanitized = get_option('b_sanitize') != 'none'
explorer = static_library('explorer', 'explore.c', dependencies: work_sim_dep)
test('interleavings', executable('explore', link_whole: explorer, dependencies: work_sim_dep),
     args: ['1', sanitized ? '500' : '3000'], suite: 'work', timeout: 120)

if sanitized
  subdir_done()
endif

# Name, file, the text to replace, its replacement, and what the simulator must report.
faults = [
  ['sleeps-without-a-last-look', 'idle.c', 'search->victim || has_own_work(worker)',
   'search->victim', 'stuck'],
  ['guard-never-wakes', 'guard.c', 'if (work_is_held_up(worker, now_ns))', 'if (!now_ns)', 'stuck'],
  ['ticket-dropped-under-a-push', 'branch.c',
   'atomic_compare_exchange_strong(&branch->incoming, &empty, 0)',
   '(atomic_load(&branch->incoming) == empty && atomic_exchange(&branch->incoming, 0))', 'stuck'],
  ['starts-while-still-running', 'branch.c', '!stall(branch, item, run)',
   '!is_blocked(branch) || !stall(branch, item, run)', 'double run'],
  ['flush-misses-the-end-of-a-run', 'thread.c', 'while (!work_run_await(run))',
   'while (!has_finished(run) && (work_run_await(run), true))', 'stuck'],
  ['flush-ignores-running-items', 'flush.c', 'runner->epoch <= epoch', 'runner->epoch < epoch',
   'early flush'],
  ['now-loses-to-a-timer', 'item.c', 'if (work_delays_expire(item))', 'if (item)', 'stuck'],
]
foreach fault : faults
  # Linked ahead of the library, the copy takes the place of the original.
  copy = custom_target(input: '../../../src/work' / fault[1], output: fault[0] + '.c',
    command: [python, files('faults.py'), 'plant', '@INPUT@', '@OUTPUT@', fault[2], fault[3]])
  program = executable(fault[0], copy, link_whole: explorer, dependencies: work_sim_dep)
  test('finds ' + fault[0], python, args: [files('faults.py'), 'find', program, fault[4]],
       suite: 'work', timeout: 120)
endforeach
