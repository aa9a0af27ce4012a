name: greenhouse
observation: {type: box, shape: [1], names: [temperature_c]}
action: {type: discrete, n: 2, names: [heater_on]}
episodes_per_update: 1
