# On GovReport, which `ablate data` fetches.
tasks: [loss_by_position, longppl]
