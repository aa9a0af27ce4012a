# The code lies in the collector, whose light distribution has this command too.
from slowloop.collector import act_command

__doc__, configure, run = act_command.__doc__, act_command.configure, act_command.run
