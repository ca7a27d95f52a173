#compdef cachectl kcached
# Commands and flags come from --help, so they are never out of date.

local -a command choices
local word help
command=($words[1])
for word in $words[2,CURRENT-1]; do
  [[ $word == -- ]] && { _default; return }
  [[ $service == cachectl && $word != -* && ($#command == 1 || $command[-1] == toolkit) ]] && command+=($word)
done
help=$($command --help 2>/dev/null)
if [[ $PREFIX == -* ]]; then
  choices=(${(f)"$(print -r -- $help | sed -n 's/^  \(-.,\)\?\(--[a-z-]*\).*/\2/p')"})
else
  choices=(${(f)"$(print -r -- $help | sed -n '/^Subcommands:/,$s/^  \([a-z]\+\) */\1:/p')"})
fi
(($#choices)) && _describe $service choices || _files
