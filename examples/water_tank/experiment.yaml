name: water-tank
observation: {type: box, shape: [2], names: [level_cm, target_cm]}
action: {type: box, shape: [1], low: 0, high: 100, names: [pump_percent]}
start: {action: 30, spread: 15}  # Policy 0 runs the pump gently.
guards: {fallback_action: 0, observation_high: [95, null]}  # Stop it if the sensor fails or the tank is nearly full.
steps_per_update: 300
ppo: {gamma: 0.9}
