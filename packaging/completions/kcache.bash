# shellcheck shell=bash
# Completion for cachectl and kcached. Commands and flags come from --help, so they are never out of date.

_kcache() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} command=("$1") word words
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ $word != -- ]] || return 0
    if [[ $1 == *cachectl && $word != -* && (${#command[@]} == 1 || ${command[-1]} == toolkit) ]]; then
      command+=("$word")
    fi
  done
  case $previous in
    --emit) words="cubin ptx ltoir" ;;
    --paths) words="auto portable exact" ;;
    --sort) words="used created size time name hits" ;;
    --adopt) words="administrators anyone" ;;
    --arch) words="native native-a native-f sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120" ;;
    *)
      if [[ $current == -* ]]; then
        words=$("${command[@]}" --help 2>/dev/null | sed -n 's/^  \(-.,\)\?\(--[a-z-]*\).*/\2/p')
      elif [[ ${command[-1]} =~ ^(show|explain|purge)$ ]]; then
        words=$("$1" list --limit 200 2>/dev/null | sed -n 's/^\([0-9a-f]\{12\}\) .*/\1/p')
      else
        words=$("${command[@]}" --help 2>/dev/null | sed -n '/^Subcommands:/,$s/^  \([a-z]\+\).*/\1/p')
      fi
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _kcache cachectl kcached
