name: positioner
observation: {type: box, shape: [2], names: [position_m, speed_m_per_s]}
action: {type: box, shape: [1], low: -10, high: 10, names: [force_n]}
guards: {max_action_change: 8, initial_action: 0, fallback_action: 0}
episodes_per_update: 12
exports: [c]  # Every version appears at policies/current/c/.
ppo: {gamma: 0.9}
