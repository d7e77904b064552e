# shellcheck shell=bash
# Completion for lamina. It learns the commands, options and layers from --help.

# _lamina_offer PREFIX WORD CANDIDATES: those that begin with WORD, each after PREFIX.
_lamina_offer() {
    mapfile -t COMPREPLY < <(compgen -P "$1" -W "$3" -- "$2")
}

# _lamina_options HELP WORD: qualified names, such as --luks.hash, only once WORD has the dot.
_lamina_options() {
    local line layer='' names=--help

    while IFS= read -r line; do
        [[ $line =~ ^Volume\ options\ for\ ([a-z]+):$ ]] && layer=${BASH_REMATCH[1]}
        [[ $line =~ ^\ \ --([a-z0-9-]+) ]] || continue
        names+=" --${BASH_REMATCH[1]}"
        [[ $2 == "--$layer."* ]] && names+=" --$layer.${BASH_REMATCH[1]}"
    done <<<"$1"
    _lamina_offer '' "$2" "$names"
}

# _lamina_value HELP VALUE-NAME WORD
_lamina_value() {
    local layers last=${3##*,}

    case $2 in
    LAYERS)
        layers=$(sed -n '/^LAYERS are/,/ or raw /{s/^LAYERS are//; s/ or raw .*/ raw/; s/=[A-Z/]*/=/g; s/,//g; p}' <<<"$1")
        _lamina_offer "${3%"$last"}" "$last" "$layers"
        compopt -o nospace
        ;;
    *'|'*) _lamina_offer '' "$3" "${2//|/ }" ;;
    FILE | PATH | COMMAND) compopt -o default ;;
    DIR) compopt -o dirnames ;;
    esac
}

_lamina() {
    local program=${1/#\~\//$HOME/} word=$2 option=$3 help

    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        help=$("$program" --help 2>/dev/null | sed -n '/^Commands:/,/^$/s/^  \([a-z-]*\) .*/\1/p')
        _lamina_offer '' "$word" "$help --help --version"
        return
    fi
    # Bash makes three words of --name=value.
    [[ $option == = ]] && option=${COMP_WORDS[COMP_CWORD - 2]}
    help=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null)

    # That one names a file inside the volume.
    [[ $option == --path ]] && return

    if [[ $option =~ ^--([a-z]+\.)?([a-z0-9-]+)$ &&
        $help =~ $'\n'\ \ --${BASH_REMATCH[2]}\ ([^[:space:]]+) ]]; then
        _lamina_value "$help" "${BASH_REMATCH[1]}" "$word"
    elif [[ $word == -* ]]; then
        _lamina_options "$help" "$word"
    elif ((COMP_CWORD == 2)) && [[ $help =~ ^Usage:\ lamina\ [a-z]+\ ([a-z]+\|[a-z|]+) ]]; then
        _lamina_offer '' "$word" "${BASH_REMATCH[1]//|/ }"
    else
        compopt -o default
    fi
}

complete -F _lamina lamina
