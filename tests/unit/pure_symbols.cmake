# The layers under the driver may call nothing outside themselves but these: memory, text and
# arithmetic. A socket, a clock, a thread or a random number would have to be added here.
cmake_minimum_required(VERSION 3.22)
set(allowed
    "^(malloc|calloc|realloc|free|qsort|fnmatch|v?snprintf|__v?snprintf_chk)$"
    "^(__)?(mem(cpy|move|set|cmp|chr)|bcmp|str(len|nlen|cmp|ncmp|chr|cspn))(_chk)?$"
    "^(exp|pow|sqrt|floor|fmax|fmin|tanh|trunc|ldexp)f?$"
    "^mpack_"
    "^(__cpu_model|__cpu_features2|__cpu_indicator_init|__tls_get_addr|__stack_chk_fail|__assert_fail)$"
    "^(_GLOBAL_OFFSET_TABLE_|__(a|ub|t)san_.*)$")

execute_process(COMMAND ${NM} --format=posix ${LIBRARY} OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n ]+ U" needed "${listing}")
string(REGEX MATCHALL "[^\n ]+ [TDRB] " defined "${listing}")
list(TRANSFORM needed REPLACE " U$" "")
list(TRANSFORM defined REPLACE " . $" "")
if(NOT "hub_receive" IN_LIST defined OR NOT "malloc" IN_LIST needed)
  message(FATAL_ERROR "the symbols of ${LIBRARY} could not be read")
endif()
list(REMOVE_ITEM needed ${defined})
list(REMOVE_DUPLICATES needed)
foreach(pattern IN LISTS allowed)
  list(FILTER needed EXCLUDE REGEX "${pattern}")
endforeach()
if(needed)
  message(FATAL_ERROR "the core calls what only a driver may: ${needed}")
endif()
