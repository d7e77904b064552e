doctor_dep = declare_dependency(
  link_with: static_library('doctor',
    'doctor.c', 'finding.c', 'live_table.c', 'tree.c', 'usable.c',
    'gather_cpus.c', 'gather_devices.c', 'gather_kernel.c', 'gather_load.c',
    'judge.c', 'judge_advice.c', 'judge_budget.c', 'judge_delay.c', 'judge_latency.c',
    'judge_sockets.c', 'judge_zones.c',
    dependencies: [export_dep, util_dep]),
  dependencies: [export_dep, util_dep])
