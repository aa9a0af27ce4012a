function [action, episode, step] = slowloop_act(policy, episode, obs, explore, mask)
%SLOWLOOP_ACT One step: the action to apply, guards included, as a column in your own units.
%   policy = slowloop_policy();
%   episode = slowloop_begin(policy, 0);
%   [action, episode, step] = slowloop_act(policy, episode, obs, true);
%
%   With EXPLORE false it takes the most likely action. MASK is optional: a flag for each value of each discrete
%   choice, true where allowed. STEP is for SLOWLOOP_CSV_ROW. The draws come from rand and randn, which MATLAB starts
%   from the same seed in every session: call rng('shuffle') first.
  if nargin < 5 || isempty(mask)
    mask = true(policy.mask_size, 1);
  end
  guarded = ~isnan(policy.fallback_action(1));
  distribution = slowloop_peek(policy, episode, obs, mask);
  obs = slowloop_stored(policy.obs, obs);
  logp = NaN;
  if ~isempty(distribution)
    chosen = choose(policy.action, distribution, explore);
    logp = slowloop_log_prob(policy, distribution, chosen);
  end
  usable = isfinite(logp);
  if usable
    episode.state = distribution.next_state;
  elseif guarded
    chosen = policy.fallback_action;
    logp = NaN;
    mask = true(policy.mask_size, 1);  % It does not bind the fallback.
  else
    error('slowloop:observation', 'The observation holds NaN, infinity or an impossible value. Check the sensor.');
  end
  fell_back = guarded && (~usable || any(obs < policy.observation_low | obs > policy.observation_high));
  impossible = guarded && (~usable || any(obs < policy.obs.low | obs > policy.obs.high));
  if fell_back
    action = policy.fallback_action;
  else
    action = limit_change(policy, chosen, episode.action_in_force(:));
  end
  step = struct('episode', episode.number, 'step', episode.steps, 'obs', obs, 'action', chosen, ...
                'applied_action', action, 'mask', mask(:) ~= 0, 'policy_version', policy.version, ...
                'train', ~impossible, 'explore', explore ~= 0, 'logp', logp, 'fell_back', fell_back);
  episode.action_in_force = action;
  episode.steps = episode.steps + 1;
end

function action = choose(space, distribution, explore)
  draw = distribution.mean;
  scores = distribution.log_probs;
  if explore  % A choice is drawn by adding Gumbel noise to its log-probabilities.
    draw = draw + distribution.std .* randn(size(draw));
    scores = scores - log(-log(rand(size(scores))));
  end
  action = zeros(numel(space.kind), 1);
  action(~space.discrete) = draw;
  last = 0;
  for i = find(space.discrete)'
    own = last + (1:space.high(i) - space.low(i) + 1);
    [~, best] = max(scores(own));
    action(i) = space.low(i) + best - 1;
    last = own(end);
  end
  action = slowloop_stored(space, min(max(action, space.low), space.high));
end

function action = limit_change(policy, action, previous)
  if any(isnan(previous))
    return
  end
  most = Inf(size(action));
  most(~policy.action.discrete) = policy.max_action_change;
  previous = min(max(previous, policy.action.low), policy.action.high);
  action = slowloop_stored(policy.action, min(max(action, previous - most), previous + most));
end
