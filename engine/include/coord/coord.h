/* coord: launches, connects and supervises the processes of a distributed experiment. */
#ifndef COORD_COORD_H
#define COORD_COORD_H

#include <coord/client.h>
#include <coord/device.h>
#include <coord/engine.h>
#include <coord/objects.h>
#include <coord/params.h>
#include <coord/run.h>
#include <coord/status.h>
#include <coord/team.h>
#include <coord/tensor.h>
#include <coord/value.h>

#endif
