/* The parts of the module `coord.sys`. Each is a list of functions. */
#ifndef LUA_SYS_H
#define LUA_SYS_H

#include "binding.h"

extern const luaL_Reg sys_process_functions[];
extern const luaL_Reg sys_network_functions[];
extern const luaL_Reg sys_budget_functions[];
extern const luaL_Reg sys_stack_functions[];
extern const luaL_Reg sys_terminal_functions[];
extern const luaL_Reg sys_text_functions[];
extern const luaL_Reg sys_gpu_functions[];

#endif
