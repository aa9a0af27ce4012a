# The code lies in the collector, whose light distribution has this command too.
from slowloop.collector import wait_command

__doc__, configure, run = wait_command.__doc__, wait_command.configure, wait_command.run
