function episode = slowloop_begin(policy, number)
%SLOWLOOP_BEGIN A new episode, to pass to SLOWLOOP_ACT. NUMBER names it in CSV rows.
%   If a safety layer sends another action than the one returned, put that in EPISODE.action_in_force.
  if nargin < 2
    number = 0;
  end
  episode = struct('number', double(number), 'steps', 0, 'state', zeros(policy.state_size, 1), ...
                   'action_in_force', policy.initial_action, 'draws', [], 'explored', 0, ...
                   'reference', [], 'acted', -1, 'easing', 0);
end
