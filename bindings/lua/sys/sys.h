/* The parts of the module `coord.sys`. Each adds its functions to the table on top of the stack. */
#ifndef LUA_SYS_H
#define LUA_SYS_H

#include "binding.h"

void sys_add_process_functions(lua_State *L);
void sys_add_network_functions(lua_State *L);
void sys_add_budget_functions(lua_State *L);
void sys_add_terminal_functions(lua_State *L);
void sys_add_text_functions(lua_State *L);
void sys_add_gpu_functions(lua_State *L);

#endif
