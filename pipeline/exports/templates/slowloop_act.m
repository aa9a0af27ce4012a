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
  trims = ~isempty(policy.trim_of);
  guarded = trims || ~isnan(policy.fallback_action(1));
  distribution = slowloop_peek(policy, episode, obs, mask);
  obs = slowloop_stored(policy.obs, obs);
  logp = NaN;
  if ~isempty(distribution)
    noise = [];
    if explore
      [noise, episode] = dither(policy, episode, numel(distribution.mean));
    end
    chosen = choose(policy.action, distribution, explore, noise);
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
  if trims
    [action, episode] = trimmed(policy, episode, obs, chosen, fell_back);
  elseif fell_back
    action = policy.fallback_action;
  else
    action = limit_change(policy, chosen, double(episode.action_in_force(:)));
  end
  if ~usable
    chosen = action;
  end
  range = policy.obs.high - policy.obs.low;
  if policy.history > 1 && ~(usable && all(obs >= policy.obs.low - range & obs <= policy.obs.high + range))
    episode.state(:) = 0;  % After a reading such as a sensor's -9999, the history starts again.
  end
  step = struct('episode', episode.number, 'step', episode.steps, 'obs', obs, 'action', chosen, ...
                'applied_action', action, 'mask', mask(:) ~= 0, 'policy_version', policy.version, ...
                'train', ~impossible, 'explore', explore ~= 0, 'logp', logp, 'fell_back', fell_back);
  episode.action_in_force = action;
  episode.steps = episode.steps + 1;
end

function [noise, episode] = dither(policy, episode, count)
% A draw every noise_hold steps, and a way between draws on which the noise stays a standard normal.
  if policy.noise_hold == 1
    noise = randn(count, 1);
    return
  end
  place = mod(episode.explored, policy.noise_hold);
  if isempty(episode.draws)
    episode.draws = randn(count, 2);
  elseif place == 0
    episode.draws = [episode.draws(:, 2), randn(count, 1)];
  end
  angle = pi / 2 * place / policy.noise_hold;
  noise = episode.draws * [cos(angle); sin(angle)];
  episode.explored = episode.explored + 1;
end

function [action, episode] = trimmed(policy, episode, obs, wanted, fell_back)
% Easing, then the limit on change, then the trim: each outranks the one before.
  near = @(value, centre, reach) min(max(value, centre - reach), centre + reach);
  at = policy.trim_of + 1;
  reference = obs(at);
  before = double(episode.action_in_force(:));
  last = before;
  if episode.steps == 0
    before = reference;
    last(isnan(last)) = reference(isnan(last));
  end
  if episode.acted ~= policy.version
    episode.easing = $easing_steps;
  end
  if ~all(reference >= policy.observation_low(at) & reference <= policy.observation_high(at))
    reference = [];
    wanted = before;
    if ~isnan(policy.fallback_action(1))
      wanted = policy.fallback_action;
    elseif episode.steps == 0
      error('slowloop:observation', 'The old controller''s output is missing, and there is no fallback action.');
    end
  elseif fell_back
    wanted = reference;
  else
    level = before;
    if ~isempty(episode.reference)
      level = before + reference - episode.reference;
    end
    if episode.easing > 0
      wanted = near(wanted, level, $easing_share * policy.trim_by);
    end
    wanted = near(near(wanted, last, policy.max_action_change), reference, policy.trim_by);
  end
  action = slowloop_stored(policy.action, min(max(wanted, policy.action.low), policy.action.high));
  episode.reference = reference;
  episode.easing = max(episode.easing - 1, 0);
  episode.acted = policy.version;
  if fell_back
    episode.acted = -1;
  end
end

function action = choose(space, distribution, explore, noise)
  draw = distribution.mean;
  scores = distribution.log_probs;
  if explore  % A choice is drawn by adding Gumbel noise to its log-probabilities.
    draw = draw + distribution.std .* reshape(noise, size(draw));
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
