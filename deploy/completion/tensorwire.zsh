#compdef tensorwire

local context state state_descr line
local -A opt_args
local -a common=('--key-file[the cluster key]:file:_files' '--insecure[no key and no encryption]')
local -a cluster=($common '*--rpc=[the workers]:workers:_hosts' '--json[print JSON]')

_arguments \
    '(- : *)'{-h,--help}'[show the commands]' \
    '(- : *)--version[show the version]' \
    ':command:((run\:"start a program with workers as its devices" plan\:"split a model by measurement"
        status\:"show the workers" check\:"compare each device with this CPU" keygen\:"make a cluster key"))' \
    '*:: :->arguments' && return

case $line[1] in
run) _arguments -A '-*' $common '--plan[place the layers by measurement]' '*:: :_normal' ;;
plan)
    _arguments $cluster \
        '(-m --model)'{-m,--model=}'[the model]:file:_files -g "*.gguf"' \
        '(-c --ctx-size)'{-c,--ctx-size=}'[the context length]:tokens:' \
        '--for=[what to make fast]:goal:(decode prompt)' \
        '--remeasure[ignore earlier measurements]'
    ;;
status) _arguments $cluster '--watch[keep refreshing]' ;;
check) _arguments $cluster ;;
keygen) _arguments '--add[add a key to rotate to]' ':file:_files' ;;
esac
