function line = slowloop_csv_row(step, reward, terminated, truncated)
%SLOWLOOP_CSV_ROW A step from SLOWLOOP_ACT as a line that `slowloop ingest` reads with no mapping.
%   Write policy.csv_header, a row for each step, then SLOWLOOP_CSV_CLOSING_ROW, each with fprintf(file, '%s', line).
%   A reward of NaN is left blank, for a reward file to fill in later.
  values = [step.episode; step.step; step.obs; step.action; step.applied_action; step.mask; double(reward); ...
            terminated ~= 0; truncated ~= 0; step.policy_version; step.train; step.explore; step.logp];
  line = strrep(sprintf('%.17g,', values), 'NaN', '');
  line(end) = char(10);
end
